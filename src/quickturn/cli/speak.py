"""`quickturn speak`: text to the loudspeaker or to a file."""

import asyncio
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
