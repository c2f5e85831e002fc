"""`quickturn memory` and `quickturn glossary`: approved translations, and fixed terms."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quickturn.cli import flags
from quickturn.cli.output import counted
from quickturn.runtime.errors import InputError

if TYPE_CHECKING:
    from quickturn.translation.memory import Memory


_File = Annotated[Path, typer.Argument(help="A .tmx, .tbx, .csv, .tsv or .xlsx file.")]
_Source = Annotated[str | None, typer.Option("--from", metavar="xx", help="The source language.")]
_Target = Annotated[str | None, typer.Option("--to", metavar="xx", help="The target language.")]
_Encoding = Annotated[str | None, typer.Option(help="Such as gbk, where the guess is wrong.")]
_Sheet = Annotated[str | None, typer.Option(help="The sheet to read in a workbook.")]

_ONE_LINE = str.maketrans({"\n": "\\n", "\t": "\\t"})


def _open_memory(context: typer.Context) -> "Memory":
    from quickturn.translation.memory import Memory

    return context.with_resource(closing(Memory(context.obj)))


def _print_entries(entries: Iterable[Iterable[str]]) -> None:
    lines = ("\t".join(field.translate(_ONE_LINE) for field in entry) + "\n" for entry in entries)
    typer.echo("".join(lines), nl=False)


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(note, err=True)


def _pair_names(pairs: Iterable[tuple[str, str]]) -> str:
    return ", ".join(" to ".join(pair) for pair in sorted(set(pairs)))


memory_app = typer.Typer(help="Keep approved translations of whole phrases.", no_args_is_help=True)
memory_app.callback()(flags.read_settings)

_RequiredSource = Annotated[str, typer.Option("--from", metavar="xx", help="The source language.")]
_RequiredTarget = Annotated[str, typer.Option("--to", metavar="xx", help="The target language.")]


@memory_app.command()
def add(
    context: typer.Context,
    text: str,
    translation: str,
    source: _RequiredSource,
    target: _RequiredTarget,
    workspace: flags.Workspace = None,
) -> None:
    """Remember a translation, in place of any earlier one."""
    owner = flags.owner_of(context.obj, workspace, may_be_new=True)
    _open_memory(context).remember(source, target, text, translation, owner, share=not workspace)
    typer.echo("Remembered.")


@memory_app.command("list")
def list_entries(
    context: typer.Context,
    source: _Source = None,
    target: _Target = None,
    workspace: flags.Workspace = None,
) -> None:
    """Print an entry a line: both languages, the text and its translation, between tabs."""
    owner = flags.owner_of(context.obj, workspace)
    _print_entries(_open_memory(context).entries(source, target, owner))


@memory_app.command()
def search(
    context: typer.Context,
    text: str,
    source: _RequiredSource,
    target: _RequiredTarget,
    limit: Annotated[int, typer.Option(help="The most entries to print, up to 10.")] = 3,
    workspace: flags.Workspace = None,
) -> None:
    """Print the entries most like a text: the score, the target, the text and its translation."""
    owner = flags.owner_of(context.obj, workspace)
    found = _open_memory(context).near(source, target, text, owner, limit=limit)
    _print_entries((str(each.score), each.target, each.text, each.translation) for each in found)


@memory_app.command("remove")
def remove_entries(
    context: typer.Context,
    source: _RequiredSource,
    target: _RequiredTarget,
    text: Annotated[str | None, typer.Argument(help="The source text.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every entry of the pair.")] = False,
    workspace: flags.Workspace = None,
) -> None:
    """Forget one text, or a whole pair."""
    if (text is None) != everything:
        raise InputError("Pass either the text to remove or --all.")
    count = _open_memory(context).forget(
        source, target, text, flags.owner_of(context.obj, workspace)
    )
    if not count:
        raise InputError(f"The memory has no such entry for {source} to {target}.")
    typer.echo(f"Removed {_entries(count)}.")


@memory_app.command("import")
def import_memory(
    context: typer.Context,
    file: _File,
    source: _Source = None,
    target: _Target = None,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    workspace: flags.Workspace = None,
) -> None:
    """Add every entry of a file, or none if one is bad."""
    from quickturn.translation.memory.files import read_file

    imported = read_file(file, source, target, encoding=encoding, sheet=sheet)
    owner = flags.owner_of(context.obj, workspace, may_be_new=True)
    count = _open_memory(context).remember_all(imported.entries, owner, share=not workspace)
    _print_notes(imported.notes)
    pairs = _pair_names(entry.pair for entry in imported.entries)
    typer.echo(f"Imported {_entries(count)} ({pairs}).")


@memory_app.command("export")
def export_memory(
    context: typer.Context,
    file: _File,
    source: _Source = None,
    target: _Target = None,
    workspace: flags.Workspace = None,
) -> None:
    """Write the memory to a file."""
    from quickturn.translation.memory.files import write_file

    entries = _open_memory(context).entries(source, target, flags.owner_of(context.obj, workspace))
    write_file(file, entries)
    typer.echo(f"Exported {_entries(len(entries))}.")


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")


glossary_app = typer.Typer(help="Keep glossaries of terms.", no_args_is_help=True)
glossary_app.callback()(flags.read_settings)

_Name = Annotated[str, typer.Argument(metavar="NAME", help="A glossary's name or id.")]


@glossary_app.command("list")
def list_glossaries(context: typer.Context, workspace: flags.Workspace = None) -> None:
    """Print a glossary a line: its id, name, pairs, size and use, between tabs."""
    owner = flags.owner_of(context.obj, workspace)
    for glossary in _open_memory(context).glossaries(owner):
        pairs = _pair_names(glossary.pairs)
        size = _terms(sum(glossary.pairs.values()))
        use = "default" if glossary.default else "when named"
        if glossary.case_sensitive:
            use += ", case-sensitive"
        if glossary.owner != owner:
            use += ", shared"
        typer.echo("\t".join([glossary.id, glossary.name, pairs, size, use]))


@glossary_app.command()
def show(context: typer.Context, name: _Name, workspace: flags.Workspace = None) -> None:
    """Print a term a line: both languages, the term and its translation, between tabs."""
    _print_entries(
        _open_memory(context).glossary_entries(name, flags.owner_of(context.obj, workspace))
    )


@glossary_app.command("import")
def import_glossary(
    context: typer.Context,
    file: _File,
    name: Annotated[str | None, typer.Option(help="By default, the file's name.")] = None,
    source: _Source = None,
    target: _Target = None,
    default: Annotated[
        bool, typer.Option(help="Apply it to every request, not only to those that name it.")
    ] = True,
    case_sensitive: Annotated[
        bool, typer.Option("--case-sensitive", help="Match each term only in its own case.")
    ] = False,
    encoding: _Encoding = None,
    sheet: _Sheet = None,
    workspace: flags.Workspace = None,
) -> None:
    """Make a glossary from a file. The same name again replaces the terms of the file's pairs."""
    from quickturn.translation.memory.files import read_file

    imported = read_file(file, source, target, terms=True, encoding=encoding, sheet=sheet)
    owner = flags.owner_of(context.obj, workspace, may_be_new=True)
    memory = _open_memory(context)
    entries = imported.entries
    before = {glossary.id: glossary.pairs for glossary in memory.glossaries(owner)}
    glossary = memory.create_glossary(
        name or file.stem,
        entries,
        owner,
        default=default,
        case_sensitive=case_sensitive,
        replace=True,
        share=not workspace,
    )
    pairs = {entry.pair for entry in entries}
    replaced = sum(before.get(glossary.id, {}).get(pair, 0) for pair in pairs)
    _print_notes(imported.notes)
    typer.echo(
        f"Imported {_terms(len(entries))} ({_pair_names(pairs)}) into '{glossary.name}'"
        + (f", in place of {replaced:,}." if replaced else ".")
    )


@glossary_app.command("export")
def export_glossary(
    context: typer.Context, name: _Name, file: _File, workspace: flags.Workspace = None
) -> None:
    """Write a glossary to a file."""
    from quickturn.translation.memory.files import write_file

    entries = _open_memory(context).glossary_entries(name, flags.owner_of(context.obj, workspace))
    write_file(file, entries)
    typer.echo(f"Exported {_terms(len(entries))}.")


@glossary_app.command("remove")
def remove_glossary(context: typer.Context, name: _Name, workspace: flags.Workspace = None) -> None:
    """Delete a glossary."""
    removed = _open_memory(context).delete_glossary(name, flags.owner_of(context.obj, workspace))
    typer.echo(f"Removed '{removed.name}'.")


def _terms(count: int) -> str:
    return counted(count, "term", "terms")
