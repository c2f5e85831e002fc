"""What `quickturn memory` and `quickturn glossary` have in common."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from quickturn.translation.memory import Entry, Memory

File = Annotated[Path, typer.Argument(help="A .tmx, .csv, .tsv or .xlsx file.")]
Source = Annotated[str | None, typer.Option("--from", metavar="xx", help="The source language.")]
Target = Annotated[str | None, typer.Option("--to", metavar="xx", help="The target language.")]
Encoding = Annotated[str | None, typer.Option(help="Such as gbk, where the guess is wrong.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet to read in a workbook.")]

_ONE_LINE = str.maketrans({"\n": "\\n", "\t": "\\t"})


def open_memory(context: typer.Context) -> "Memory":
    from quickturn.translation.memory import Memory

    return context.with_resource(closing(Memory(context.obj)))


def print_entries(entries: "Iterable[Entry]") -> None:
    lines = ("\t".join(field.translate(_ONE_LINE) for field in entry) + "\n" for entry in entries)
    typer.echo("".join(lines), nl=False)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(note, err=True)


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def pair_names(pairs: Iterable[tuple[str, str]]) -> str:
    return ", ".join(" to ".join(pair) for pair in sorted(set(pairs)))
