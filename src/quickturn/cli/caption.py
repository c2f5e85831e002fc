"""`quickturn caption`: subtitles for a recording, or live captions from the microphone."""

import asyncio
import signal
import sys
from contextlib import nullcontext
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from quickturn.cli import flags
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings

if TYPE_CHECKING:
    from quickturn.interpreting.subtitles import Subtitles

_WAY_OUT = "Or name an audio or video file."


class SubtitleFormat(StrEnum):
    """The formats that subtitles can be written in."""

    SRT = "srt"
    VTT = "vtt"


def caption(
    file: Annotated[
        Path | None, typer.Argument(help="Audio or video; the microphone if left out.")
    ] = None,
    to: Annotated[str | None, Option(metavar="xx", help="Translate into this language.")] = None,
    source: Annotated[
        str | None, Option("--from", "--language", metavar="xx", help="Else detected.")
    ] = None,
    both: Annotated[bool, Option("--both", help="The original above its translation.")] = False,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT", help="A .srt or .vtt file.")
    ] = None,
    format: Annotated[
        SubtitleFormat | None, Option(help="Else by the output's name, or srt.")
    ] = None,
    line_length: Annotated[int | None, Option(metavar="N", help="In columns; else 42.")] = None,
    reading_speed: Annotated[
        float | None, Option(metavar="N", help="In columns a second; else 17.")
    ] = None,
    track: flags.Track = None,
    channels: flags.Channels = "auto",
    glossary: Annotated[str | None, Option(metavar="NAME", help="Terms and hot words.")] = None,
    two_way: Annotated[
        bool, Option("--two-way", help="Also translate the --to language into --from.")
    ] = False,
    speak: Annotated[bool, Option("--speak", help="Say the live translation aloud.")] = False,
    wait_k: Annotated[int | None, Option(metavar="K", help="Stay K words behind, live.")] = None,
    asr: flags.Asr = None,
    translator: flags.Translator = None,
    voice: flags.Voice = None,
    languages: flags.Languages = None,
    workspace: flags.Workspace = None,
    config: flags.Config = None,
) -> None:
    """Subtitle a recording, or caption and interpret the microphone."""
    from quickturn.documents.files import check_destination, save

    for flag, given in ("--both", both), ("--speak", speak), ("--two-way", two_way):
        if given and not to:
            raise typer.BadParameter(f"{flag} needs a language to translate into: add --to.")
    if file and speak:
        raise typer.BadParameter("--speak is for the microphone, not for a file.")
    if not file and (track or channels != "auto"):
        raise typer.BadParameter("--track and --channels are for a file, not for the microphone.")
    settings = Settings.load(
        config,
        asr=asr,
        translator=translator,
        voice=voice,
        languages=languages,
        wait_k=wait_k,
        subtitle_line_length=line_length,
        subtitle_reading_speed=reading_speed,
    )
    if output:
        check_destination(output, file if file and file.exists() else None)
        format = format or _format_of(output)
    options = {
        "to": to,
        "source": source,
        "two_way": two_way,
        "glossary": glossary,
        "owner": flags.owner_of(settings, workspace),
    }
    failure = None
    if file:
        reading = {"track": track, "channels": channels, "align": both}
        subtitles = _from_file(file, settings, options | reading)
    else:
        subtitles, failure = _from_microphone(settings, options, speak)
    text = subtitles.text(format or SubtitleFormat.SRT, both=both).encode()
    if file and not subtitles.sentences:
        typer.echo(f"No speech was found in {file}.", err=True)
    if output and (subtitles.sentences or file):
        save(text, output)
    elif file:
        sys.stdout.buffer.write(text)
    if failure:
        raise failure


def _format_of(output: Path) -> SubtitleFormat:
    suffix = output.suffix.lower().lstrip(".")
    if suffix not in tuple(SubtitleFormat):
        raise InputError(f"Cannot tell the format of {output}: end it in .srt or .vtt.")
    return SubtitleFormat(suffix)


def _from_file(file: Path, settings: Settings, options: dict[str, Any]) -> "Subtitles":
    from rich.console import Console
    from rich.progress import Progress

    from quickturn.audio.files import AudioFile, stated_seconds
    from quickturn.engine import Engine

    if not file.is_fifo():
        # A bad file is reported before any model is loaded.
        next(AudioFile(file).mono(options["track"]), None)
    console = Console(stderr=True)
    bars = Progress(console=console, transient=True)
    bar = bars.add_task("Loading", total=None if file.is_fifo() else stated_seconds(file))

    def show(stage: str, done_s: float) -> None:
        bars.update(bar, description=stage.capitalize(), completed=done_s)

    with Engine(settings) as engine, bars if console.is_terminal else nullcontext():
        return engine.subtitle(file, on_progress=show, **options)


def _from_microphone(
    settings: Settings, options: dict[str, Any], speak: bool
) -> tuple["Subtitles", Exception | None]:
    """Caption until Ctrl-C. A failure is returned, because what was said is still worth saving."""
    from quickturn.audio.devices import Loudspeaker, Microphone

    microphone = Microphone(_WAY_OUT)  # before any download
    loudspeaker = Loudspeaker("Or leave out --speak.") if speak else None
    from quickturn.cli.live_captions import TerminalCaptions
    from quickturn.engine import Engine
    from quickturn.interpreting.cues import CueStyle

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    captions = TerminalCaptions(microphone, loudspeaker)
    with Engine(settings) as engine:
        asyncio.run(captions.run(engine, options))
    return replace(captions.transcript.subtitles(), style=CueStyle.of(settings)), captions.failure
