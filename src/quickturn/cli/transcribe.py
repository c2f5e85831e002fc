"""`quickturn transcribe`: files in, one line of text for each."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from quickturn.cli import flags
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings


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
    config: flags.Config = None,
) -> None:
    """Print one line of text for each file."""
    from quickturn.audio.samples import silence
    from quickturn.engine import Engine
    from quickturn.stt.options import spoken_languages

    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8")  # on Windows a pipe could not hold Chinese
    failed, options = False, {"language": language, "prompt": prompt, "to_english": to_english}
    settings = Settings.load(config, asr=asr, languages=spoken_languages(language) or None)
    with Engine(settings) as engine:
        # A bad model or language is one message, not one for each file.
        engine.transcribe(silence(0), **options)
        for file in files:
            text = ""
            try:
                text = engine.transcribe(Path(file), **options).text
            except InputError as error:
                typer.echo(error, err=True)
                failed = True
            typer.echo(" ".join(text.split()))
    raise typer.Exit(int(failed))
