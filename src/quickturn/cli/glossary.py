"""`quickturn glossary`: terms that are always translated the same way."""

from typing import Annotated

import typer

from quickturn.cli import flags, stored

app = typer.Typer(help="Keep glossaries of terms.", no_args_is_help=True)
app.callback()(flags.read_settings)

_Name = Annotated[str, typer.Argument(metavar="NAME", help="A glossary's name or id.")]


@app.command("list")
def list_glossaries(context: typer.Context) -> None:
    """Print a glossary a line: its id, name, pairs, size and use, between tabs."""
    for glossary in stored.open_memory(context).glossaries():
        pairs, size = stored.pair_names(glossary.pairs), _terms(sum(glossary.pairs.values()))
        use = "default" if glossary.default else "when named"
        typer.echo("\t".join([glossary.id, glossary.name, pairs, size, use]))


@app.command()
def show(context: typer.Context, name: _Name) -> None:
    """Print a term a line: both languages, the term and its translation, between tabs."""
    stored.print_entries(stored.open_memory(context).glossary_entries(name))


@app.command("import")
def import_file(
    context: typer.Context,
    file: stored.File,
    name: Annotated[str | None, typer.Option(help="By default, the file's name.")] = None,
    source: stored.Source = None,
    target: stored.Target = None,
    default: Annotated[
        bool, typer.Option(help="Apply it to every request, not only to those that name it.")
    ] = True,
    encoding: stored.Encoding = None,
    sheet: stored.Sheet = None,
) -> None:
    """Make a glossary from a file. The same name again replaces the terms of the file's pairs."""
    from quickturn.translation.memory.files import read_file

    reading = read_file(file, source, target, terms=True, encoding=encoding, sheet=sheet)
    memory, entries = stored.open_memory(context), reading.entries
    before = {glossary.id: glossary.pairs for glossary in memory.glossaries()}
    glossary = memory.create_glossary(name or file.stem, entries, default=default, replace=True)
    pairs = {entry.pair for entry in entries}
    replaced = sum(before.get(glossary.id, {}).get(pair, 0) for pair in pairs)
    stored.print_notes(reading.notes)
    typer.echo(
        f"Imported {_terms(len(entries))} ({stored.pair_names(pairs)}) into '{glossary.name}'"
        + (f", in place of {replaced:,}." if replaced else ".")
    )


@app.command()
def export(context: typer.Context, name: _Name, file: stored.File) -> None:
    """Write a glossary to a file."""
    from quickturn.translation.memory.files import write_file

    entries = stored.open_memory(context).glossary_entries(name)
    write_file(file, entries)
    typer.echo(f"Exported {_terms(len(entries))}.")


@app.command()
def remove(context: typer.Context, name: _Name) -> None:
    """Delete a glossary."""
    typer.echo(f"Removed '{stored.open_memory(context).delete_glossary(name).name}'.")


def _terms(count: int) -> str:
    return stored.counted(count, "term", "terms")
