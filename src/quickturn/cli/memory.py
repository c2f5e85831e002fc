"""`quickturn memory`: approved translations, which win over the model."""

from typing import Annotated

import typer

from quickturn.cli import flags, stored
from quickturn.runtime.errors import InputError

app = typer.Typer(help="Keep approved translations of whole phrases.", no_args_is_help=True)
app.callback()(flags.read_settings)

_Source = Annotated[str, typer.Option("--from", metavar="xx", help="The source language.")]
_Target = Annotated[str, typer.Option("--to", metavar="xx", help="The target language.")]


@app.command()
def add(
    context: typer.Context, text: str, translation: str, source: _Source, target: _Target
) -> None:
    """Remember a translation, in place of any earlier one."""
    stored.open_memory(context).remember(source, target, text, translation)
    typer.echo("Remembered.")


@app.command("list")
def list_entries(
    context: typer.Context, source: stored.Source = None, target: stored.Target = None
) -> None:
    """Print an entry a line: both languages, the text and its translation, between tabs."""
    stored.print_entries(stored.open_memory(context).entries(source, target))


@app.command()
def remove(
    context: typer.Context,
    source: _Source,
    target: _Target,
    text: Annotated[str | None, typer.Argument(help="The source text.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every entry of the pair.")] = False,
) -> None:
    """Forget one text, or a whole pair."""
    if (text is None) != everything:
        raise InputError("Pass either the text to remove or --all.")
    count = stored.open_memory(context).forget(source, target, text)
    if not count:
        raise InputError(f"The memory has no such entry for {source} to {target}.")
    typer.echo(f"Removed {_entries(count)}.")


@app.command("import")
def import_file(
    context: typer.Context,
    file: stored.File,
    source: stored.Source = None,
    target: stored.Target = None,
    encoding: stored.Encoding = None,
    sheet: stored.Sheet = None,
) -> None:
    """Add every entry of a file, or none if one is bad."""
    from quickturn.translation.memory.files import read_file

    reading = read_file(file, source, target, encoding=encoding, sheet=sheet)
    count = stored.open_memory(context).remember_all(reading.entries)
    stored.print_notes(reading.notes)
    pairs = stored.pair_names(entry.pair for entry in reading.entries)
    typer.echo(f"Imported {_entries(count)} ({pairs}).")


@app.command()
def export(
    context: typer.Context,
    file: stored.File,
    source: stored.Source = None,
    target: stored.Target = None,
) -> None:
    """Write the memory to a file."""
    from quickturn.translation.memory.files import write_file

    entries = stored.open_memory(context).entries(source, target)
    write_file(file, entries)
    typer.echo(f"Exported {_entries(len(entries))}.")


def _entries(count: int) -> str:
    return stored.counted(count, "entry", "entries")
