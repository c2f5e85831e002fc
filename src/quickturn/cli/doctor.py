"""`quickturn doctor`: what this machine has, and whether a turn and a translation work on it."""

import asyncio
import os
import platform
import shutil
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quickturn.cli import flags
from quickturn.cli.output import describe_models, row, timed
from quickturn.models.onnx.providers import uses_gpu
from quickturn.runtime.errors import QuickturnError, UpstreamError
from quickturn.runtime.settings import Settings

if TYPE_CHECKING:
    from quickturn.engine import Engine
    from quickturn.routing.remote import Remote

_RUNTIMES = (
    "quickturn", "onnxruntime", "onnxruntime-gpu", "sherpa-onnx",
    "xllamacpp", "llama-cpp-py-sync", "piper-tts", "av",
)  # fmt: skip
_QUESTION = "What is the capital of France?"
_GB = 1e9


def doctor(
    config: flags.Config = None,
    asr: flags.Asr = None,
    llm: flags.Llm = None,
    llm_model: flags.LlmModel = None,
    voice: flags.Voice = None,
    translator: flags.Translator = None,
    languages: flags.Languages = None,
    only: flags.Only = None,
    language: Annotated[
        str | None, typer.Option(help="Check text and speech in this language, such as zh.")
    ] = None,
) -> None:
    """Describe this machine, load the models and time a turn and a translation."""
    from quickturn.cli.language_check import LanguageCheck, question_in

    if language:
        question_in(language)
        # The models are then those that a server for this language would choose.
        usual = Settings.load(config, languages=languages).languages
        languages = ",".join(dict.fromkeys([language, *usual]))
    settings = Settings.load(
        config,
        asr=asr,
        llm=llm,
        llm_model=llm_model,
        voice=voice,
        translator=translator,
        languages=languages,
        only=only,
    )
    import psutil

    from quickturn.cli.system_check import check_system
    from quickturn.engine import Engine
    from quickturn.runtime.machine import usable_cores

    # The local models are timed by themselves, and each remote afterwards.
    with Engine(settings, chat_policy="local", translation_policy="local", rules=()) as engine:
        memory = psutil.virtual_memory()
        row("system", f"{platform.platform()}, Python {platform.python_version()}")
        row("cores", f"{usable_cores()} usable of {os.cpu_count()}; {engine.scheduler.lanes}")
        row("memory", f"{memory.available / _GB:.1f} GB free of {memory.total / _GB:.1f} GB")
        row("budget", f"{engine.models.budget.budget_mb / 1000:.1f} GB, past which idle models go")
        row("provider", f"{settings.provider}, on the GPU" if uses_gpu() else settings.provider)
        row("runtimes", ", ".join(_versions()))
        row("cache", _folder(settings.cache))
        row("home", _folder(settings.home))
        for label, device in _audio_devices():
            row(label, device)
        faults = check_system(settings)
        if language:
            failed = LanguageCheck(engine, language).run()
            typer.echo("\n".join(describe_models(engine.models, providers=True)))
            if failed:
                raise QuickturnError(f"These failed in {language}: {', '.join(failed)}.")
        else:
            _check(engine)
    if faults:
        raise QuickturnError(f"The models work, but these checks failed: {', '.join(faults)}.")
    typer.echo("All is well.")


def _check(engine: "Engine") -> None:
    with timed("load"):
        engine.warm(connect=False)
    typer.echo("\n".join(describe_models(engine.models, providers=True)))
    if engine.settings.only != "translate":
        _check_speech(engine)
    if engine.settings.only != "talk":
        _check_translation(engine)
    failed = [remote.name for remote in engine.routing.remotes if not _check_remote(remote)]
    if failed:
        raise QuickturnError(
            f"The local models work, but these remotes do not: {', '.join(failed)}."
        )


def _check_remote(remote: "Remote") -> bool:
    """Print a remote's time or its failure, and tell whether it answered."""
    try:
        seconds = asyncio.run(remote.check())
    except UpstreamError as error:
        row("remote", f"{remote.name}: {error}")
        return False
    found = filter(None, [remote.endpoint.api, remote.endpoint.chat.model])
    row("remote", f"{remote.name}: {seconds * 1000:.0f} ms, {', '.join(found)}")
    return True


def _check_speech(engine: "Engine") -> None:
    from quickturn.audio.samples import LISTENING_RATE

    with timed("speak") as notes:
        samples = engine.speak(_QUESTION, sample_rate=LISTENING_RATE).samples
        notes.append(f"{len(samples) / LISTENING_RATE:.1f} s of audio")
    with timed("transcribe") as notes:
        heard = engine.transcribe(samples).text
        notes.append(repr(heard))
    # The words are not compared: a voice for another language does not say them in English.
    if not heard:
        raise QuickturnError("The recogniser heard nothing in the voice's speech.")
    if engine.settings.only == "interpret":
        return
    with timed("reply") as notes:
        reply = "".join(engine.chat(heard, max_tokens=16, temperature=0)).strip()
        notes.append(repr(reply))
    if not reply:
        raise QuickturnError("The chat model gave an empty reply.")


def _check_translation(engine: "Engine") -> None:
    service = engine.translation
    loaded = engine.models.loaded_pairs()
    pairs = service.pairs()
    row("pairs", f"{len(pairs):,} between {len({code for p in pairs for code in p})} languages")
    row("glossaries", str(len(service.memory.glossaries())))  # which also opens the database
    if not loaded:
        row("translate", "not loaded; `quickturn doctor --only translate` checks it")
        return
    source, target = min(loaded, key=lambda pair: pair[0] != "en")
    with timed("translate") as notes:
        text = engine.translate(_QUESTION, to=target, source=source, cache=False).text
        notes.extend([f"{source} to {target}", repr(text)])
    if not text.strip():
        raise QuickturnError("The translator gave an empty translation.")


def _versions() -> Iterator[str]:
    for package in _RUNTIMES:
        with suppress(PackageNotFoundError):  # some stand in for others
            yield f"{package} {version(package)}"


def _folder(folder: Path) -> str:
    existing = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    access = "" if os.access(existing, os.W_OK) else ", read-only"
    return f"{folder} ({shutil.disk_usage(existing).free / _GB:.1f} GB free{access})"


def _audio_devices() -> Iterator[tuple[str, str]]:
    """Yield the default devices. A server needs none, so their absence is not a failure."""
    try:
        import sounddevice
    except OSError:
        yield "audio devices", "none: `talk` and `speak` need PortAudio (libportaudio2 on Debian)"
        return
    for label, kind in (("microphone", "input"), ("loudspeaker", "output")):
        try:
            yield label, sounddevice.query_devices(kind=kind)["name"]
        except sounddevice.PortAudioError:
            yield label, "none"
