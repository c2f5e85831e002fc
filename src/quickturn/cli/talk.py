"""`quickturn talk`: a spoken conversation in the terminal."""

import asyncio
import gc
from contextlib import suppress
from typing import Annotated

import typer

from quickturn.cli import flags
from quickturn.cli.output import describe_models
from quickturn.runtime.settings import Settings

_WAY_OUT = "Or run `quickturn serve` and talk through its web page."


def talk(
    half_duplex: Annotated[
        bool, typer.Option("--half-duplex", help="Do not listen during replies, in a bad echo.")
    ] = False,
    config: flags.Config = None,
    asr: flags.Asr = None,
    llm: flags.Llm = None,
    llm_model: flags.LlmModel = None,
    voice: flags.Voice = None,
    remote: flags.Remote = None,
    assistant: flags.Assistant = None,
    instructions: flags.Instructions = None,
    temperature: flags.Temperature = None,
    languages: flags.Languages = None,
) -> None:
    """Hold a spoken conversation through the microphone and the loudspeaker."""
    settings = Settings.load(
        config,
        asr=asr,
        llm=llm,
        llm_model=llm_model,
        voice=voice,
        remote=remote or None,
        assistant=assistant,
        instructions=instructions,
        temperature=temperature,
        languages=languages,
    )
    from quickturn.audio.devices import Loudspeaker, Microphone

    microphone = Microphone(_WAY_OUT)  # a missing device is reported before any download
    loudspeaker = Loudspeaker(_WAY_OUT)
    from quickturn.cli.live_talk import TerminalCall
    from quickturn.engine import Engine

    with Engine(settings) as engine:
        engine.warm(connect=False)
        gc.freeze()  # a full collection over everything imported would stall a turn
        engine.models.store.retry_first_choices()
        typer.echo("\n".join(describe_models(engine.models)), err=True)
        with suppress(KeyboardInterrupt):
            asyncio.run(TerminalCall(microphone, loudspeaker, half_duplex=half_duplex).run(engine))
