"""`quickturn translate`: an argument, standard input, or files and folders."""

import asyncio
import os
import sys
from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.text.encoding import decode_text
from quickturn.text.languages import canonical, regional
from quickturn.translation.messages import Options, Translation

if TYPE_CHECKING:
    from quickturn.documents.messages import FileRequest


class TextFormat(StrEnum):
    """How a text is read."""

    TEXT = "text"
    HTML = "html"


class PdfLayout(StrEnum):
    """Whether a PDF keeps its pages, or is set again in one column."""

    KEEP = "keep"
    REFLOW = "reflow"


class Formality(StrEnum):
    """How a chat model addresses the reader."""

    DEFAULT = "default"
    MORE = "more"
    LESS = "less"


_SUFFIXES = {TextFormat.TEXT: ".txt", TextFormat.HTML: ".html", None: None}


def translate(
    to: Annotated[
        list[str],
        Option(metavar="xx", help="The target language, such as de or zh-TW. For files, de,fr."),
    ],
    text: Annotated[
        list[str] | None, typer.Argument(metavar="[TEXT]", help="Read from stdin if left out.")
    ] = None,
    source: Annotated[str | None, Option("--from", metavar="xx", help="Else detected.")] = None,
    translator: flags.Translator = None,
    remote: flags.Remote = None,
    private: Annotated[bool, Option("--private", help="Use no remote.")] = False,
    file: Annotated[
        list[Path] | None, Option(metavar="IN...", help="Documents, images or folders.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT", help="A file, or a folder for many.")
    ] = None,
    encoding: Annotated[str | None, Option(help="The input's; else detected.")] = None,
    format: Annotated[
        TextFormat | None, Option(help="Else text, or what a file's name says.")
    ] = None,
    layout: Annotated[
        PdfLayout, Option(help="Keep a PDF's pages, or set it again in one column.")
    ] = PdfLayout.KEEP,
    columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="The only columns of a table to translate.")
    ] = None,
    keep_columns: Annotated[
        list[str] | None, Option(metavar="A,B", help="Columns of a table to leave alone.")
    ] = None,
    review: Annotated[
        Path | None, Option(metavar="OUT.csv", help="Save the files' whole review list.")
    ] = None,
    beam: Annotated[int, Option(help="Up to 8: slower, and a little better.")] = 1,
    glossary: Annotated[str | None, Option(metavar="NAME", help="A glossary to apply.")] = None,
    context: Annotated[
        str, Option(metavar="TEXT", help="Earlier messages, which are not translated.")
    ] = "",
    formality: Annotated[Formality, Option(help="For a chat model.")] = Formality.DEFAULT,
    near_matches: Annotated[
        int, Option(metavar="N", help="Show up to N like entries of the memory.")
    ] = 0,
    workspace: flags.Workspace = None,
    config: flags.Config = None,
) -> None:
    """Translate text, documents and images, keeping their layout, numbers and links."""
    arguments = text or []
    # The shell turns `--file *.docx` into one value and then arguments.
    if file and not all(map(_may_be_a_file, arguments)):
        raise typer.BadParameter("give a text or --file, not both.")
    if not file and len(arguments) > 1:
        raise typer.BadParameter("put the text in quotes, or name files with --file.")
    targets = [tag.strip() for tags in (to if file else to[-1:]) for tag in tags.split(",")]
    if not file and len(targets) > 1:
        raise typer.BadParameter("a text has one target language. Several are for --file.")
    settings = Settings.load(config, translator=translator, remote=remote or None)
    if "remote_budget_ms" not in settings.model_fields_set:  # no connection or model is warm
        settings = settings.model_copy(update={"remote_budget_ms": settings.remote_patience_ms})
    source = regional(source) if source and source != "auto" else None
    options = Options(
        canonical(targets[0]),
        source,
        (format or TextFormat.TEXT).value,
        beam=beam,
        glossary=glossary,
        owner=flags.owner_of(settings, workspace),
        context=context,
        private=private,
        formality=formality.value,
        near_matches=near_matches,
    )
    if file:
        from quickturn.documents.messages import FileRequest

        paths = [*file, *map(Path, arguments)]
        chosen = tuple(columns or ())
        kept = tuple(keep_columns or ())
        request = FileRequest("", options, None, encoding, layout.value, chosen, kept)
        _translate_files(settings, paths, output, request, targets, _SUFFIXES[format], review)
    else:
        original = _read(
            next(iter(arguments), "-"), encoding, [canonical(source)] if source else []
        )
        _translate_text(settings, original, output, replace(options, target=targets[0]))


def _may_be_a_file(argument: str) -> bool:
    return os.path.lexists(argument) or Path(argument).suffix[1:].isalnum()


def _translate_files(
    settings: Settings,
    paths: list[Path],
    output: Path | None,
    request: "FileRequest",
    targets: list[str],
    suffix: str | None,
    review: Path | None,
) -> None:
    from quickturn.cli.translate_files import FileRun
    from quickturn.engine import Engine

    with Engine(settings) as engine:
        files = FileRun(engine.documents, request, suffix)
        asyncio.run(files.run(paths, output, targets, review))


def _translate_text(settings: Settings, text: str, output: Path | None, options: Options) -> None:
    from quickturn.documents.files import check_destination, save
    from quickturn.engine import Engine

    if output:
        check_destination(output, None)
    fields = asdict(options)
    with Engine(settings) as engine:
        translation = engine.translate(text, to=fields.pop("target"), **fields)
        for remote in engine.routing.remotes if settings.remote else ():
            if remote.error:
                typer.echo(remote.error, err=True)
    translated = translation.text
    if settings.remote:
        typer.echo(f"Served by {translation.served_by}.", err=True)
    _print_remarks(translation)
    if output:
        save(translated.encode(), output)
    else:  # as bytes, which keeps the line endings
        sys.stdout.buffer.write(translated.removesuffix("\n").encode() + b"\n")


def _print_remarks(translation: Translation) -> None:
    """Print what was repaired or is in doubt, and any near matches, on standard error."""
    for verdict in translation.verdicts:
        status = "In doubt" if verdict.status == "in_doubt" else "Repaired"
        typer.echo(f'{status}: "{verdict.sentence}" {verdict.message}', err=True)
    for near in translation.near_matches:
        typer.echo(f'Near match, {near.score}%: "{near.text}" is "{near.translation}"', err=True)


def _read(argument: str, encoding: str | None, languages: list[str]) -> str:
    if argument == "-":
        return decode_text(sys.stdin.buffer.read(), "standard input", encoding, languages)
    try:
        argument.encode()
    except UnicodeError:
        raise InputError("The text is not in this terminal's encoding.") from None
    return argument
