"""`quickturn speak` and `quickturn transcribe`: text to speech, and speech to text."""

import asyncio
import io
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from quickturn.cli import flags
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.text.encoding import decode_text

if TYPE_CHECKING:
    from quickturn.audio.samples import Samples


def speak(
    text: Annotated[str | None, typer.Argument(help="Read from stdin if left out.")] = None,
    voice: flags.Voice = None,
    language: Annotated[
        str | None, typer.Option(help="Use this language's voice. Chinese text needs no flag.")
    ] = None,
    speed: Annotated[float, typer.Option(help="From 0.25 to 4.")] = 1.0,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .wav, .mp3, .opus... file.")
    ] = None,
    config: flags.Config = None,
) -> None:
    """Say a text aloud, or write it to an audio file."""
    if not 0.25 <= speed <= 4:
        raise InputError("--speed must be from 0.25 to 4.")
    text = _read_text(text)
    from quickturn.audio.devices import open_stream

    speakers = None if output else open_stream("loudspeaker", "Or write a file with --output.")
    from quickturn.engine import Engine

    with Engine(Settings.load(config, voice=voice)) as engine:
        options: dict[str, Any] = {"voice": voice, "language": language, "speed": speed}
        if output:
            engine.speak(text, **options).save(output)
        elif speakers:
            speech = engine.aspeak(text, sample_rate=int(speakers.samplerate), **options)
            asyncio.run(_play(speech, speakers))


def _read_text(argument: str | None) -> str:
    if argument is None or argument == "-":
        text = decode_text(sys.stdin.buffer.read(), "The text")
    else:
        try:
            text = argument.encode().decode("utf-8-sig")
        except UnicodeError:
            raise InputError("The text is not UTF-8.") from None
    if not text.strip():
        raise InputError("There is no text to speak. Pass it as an argument or on stdin.")
    return text


async def _play(speech: "AsyncGenerator[Samples]", speakers: Any) -> None:
    with speakers:
        async with aclosing(speech):
            async for samples in speech:
                await asyncio.to_thread(speakers.write, samples.copy(order="C"))


def transcribe(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Audio or video files.")],
    asr: flags.Asr = None,
    language: Annotated[
        str | None, typer.Option(help="Such as en, zh-TW or zh,en; detected by default.")
    ] = None,
    prompt: Annotated[str, typer.Option(metavar="TEXT", help="Names and terms to expect.")] = "",
    to_english: Annotated[
        bool, typer.Option("--to-english", help="Print Whisper's own translation instead.")
    ] = False,
    track: flags.Track = None,
    channels: flags.Channels = "auto",
    config: flags.Config = None,
) -> None:
    """Print one line of text for each file."""
    from quickturn.audio.samples import silence
    from quickturn.engine import Engine
    from quickturn.stt.options import spoken_languages

    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # on Windows a pipe could not hold Chinese
    failed = False
    options = {"language": language, "prompt": prompt, "to_english": to_english}
    settings = Settings.load(config, asr=asr, languages=spoken_languages(language) or None)
    with Engine(settings) as engine:
        # A bad model or language is one message, not one for each file.
        engine.transcribe(silence(0), **options)
        for file in files:
            text = ""
            try:
                text = engine.transcribe(Path(file), track=track, channels=channels, **options).text
            except InputError as error:
                typer.echo(error, err=True)
                failed = True
            typer.echo(" ".join(text.split()))
    raise typer.Exit(1 if failed else 0)
