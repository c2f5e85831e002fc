"""`quickturn models`: see, fetch, delete and carry models."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from quickturn.cli.flags import read_settings
from quickturn.models import pairs
from quickturn.models.layouts import marian_models
from quickturn.models.store import JOBS, ModelJob, ModelStore
from quickturn.models.store.catalog import openai_voices
from quickturn.models.store.families import load_recogniser, load_voice
from quickturn.models.store.selection import Reach
from quickturn.models.store.sources import disk_path, firefox_pair, uses_traditional
from quickturn.runtime.errors import InputError, ModelError, describe_os_error
from quickturn.runtime.machine import default_threads
from quickturn.runtime.settings import Settings
from quickturn.text.encoding import decode_text
from quickturn.text.languages import base_code, spoken_code

app = typer.Typer(help="List, download, remove and carry models.", no_args_is_help=True)
app.callback()(read_settings)

TIMED_PROVIDERS = ("auto", "cpu")  # another may be absent where the models are pulled
_ID_HELP = "A catalog id, a hub repository, a Piper voice, or a file or folder."
MAX_CHRF_LOSS = 0.5


@app.command("list")
def list_models(
    context: typer.Context,
    everything: Annotated[bool, typer.Option("--all", help="With every Firefox pair.")] = False,
) -> None:
    """Show the catalog in order of preference, and what is in the cache."""
    from rich.console import Console  # here, or every command would wait for it
    from rich.table import Column, Table

    store = ModelStore(context.obj)
    unbroken = [Column(title, no_wrap=True) for title in ("Model", "Job", "Lang", "MB")]
    table = Table(*unbroken, "Licence", "Cached", box=None, pad_edge=False, padding=(0, 1, 0, 0))
    hidden = 0
    for job in JOBS:
        others = store.cached(job)
        for entry in store.entries(job):
            pair = firefox_pair(entry.id)
            is_first = pair in pairs.FIRST_PAIRS[0] and not uses_traditional(entry.id)
            if pair and not (everything or is_first or entry.id in others):
                hidden += 1
                continue
            count = len(entry.languages)
            languages = str(count) if count > 3 else " ".join(entry.languages) or "any"
            cached = "yes" if entry.id in others else ""
            table.add_row(entry.id, job, languages, str(entry.size_mb), entry.licence, cached)
            for speaker in entry.speakers:
                table.add_row(f"{entry.id}:{speaker}", job, languages, "", "", cached)
            others = [name for name in others if name != entry.id]
        for name in others:
            table.add_row(name, job, "", "", "", "yes")
    console = Console(markup=False)
    if not console.is_terminal:
        console.width = 200  # one model a line, for grep
    console.print(table)
    if hidden:
        typer.echo(f"--all lists {hidden} more Firefox pairs.", err=True)


@app.command()
def pull(
    context: typer.Context,
    ids: Annotated[list[str] | None, typer.Argument(help=_ID_HELP)] = None,
) -> None:
    """Download and build models. With no ids, the ones that `serve` would use."""
    settings: Settings = context.obj
    store = ModelStore(settings)
    if ids:
        for name in ids:
            for model in marian_models(disk_path(name)).values() or [name]:
                store.pull(str(model))
            typer.echo(f"{name} is ready.")
        return
    if settings.only != "translate":
        _pull_speech(store, settings)
    if pairs.warms_translation(settings):
        _pull_translation(store, settings)


def _pull_speech(store: ModelStore, settings: Settings) -> None:
    codes = list(map(spoken_code, settings.languages))
    wanted: list[tuple[ModelJob, str | None, str | None]] = [
        ("recognition", settings.asr, store.deciding_languages("recognition", codes)),
        ("voice_activity", None, None),
    ]
    unvoiced = codes or ["en"]
    if settings.voice and settings.voice not in openai_voices():
        wanted.append(("speech", settings.voice, None))
        unvoiced = unvoiced[1:]  # a named voice is the first language's
    wanted += [("speech", None, code) for code in unvoiced if store.first_listed("speech", [code])]
    if settings.only != "interpret":
        wanted += [("chat", settings.llm, next(iter(codes), None)), ("turn_end", None, None)]
    for job, named, language in wanted:
        if job == "speech" and not named:
            _pull_voices(store, settings, language)
        elif store.entries(job) and not pairs.is_external(named):
            _pull_choice(store, job, named, language)
    if settings.large_asr or not (settings.asr or settings.only == "talk"):
        _pull_large_recogniser(store, settings, store.deciding_languages("recognition", codes))


def _pull_large_recogniser(store: ModelStore, settings: Settings, languages: str | None) -> None:
    """Pull the recogniser for recordings, if one is named or this machine is quick enough."""
    may_choose = any(entry.large for entry in store.entries("recognition"))
    if settings.large_asr:
        _pull_choice(store, "recognition", settings.large_asr, None)
    elif may_choose and _is_timed(store, settings):
        from quickturn.models.self_checks import recognition_now

        load = partial(load_recogniser, threads=settings.threads or default_threads())
        choice = store.choose("recognition", None, languages, load, recognition_now, Reach.LARGE)
        typer.echo(choice.fallback or f"{choice.id} is ready for recordings.")


def _pull_voices(store: ModelStore, settings: Settings, language: str | None) -> None:
    """Pull a language's voice, and the lighter ones that a slower machine would use."""
    listed = [entry for entry in store.entries("speech") if entry.lists(language)]
    has_gauge = any(entry.gauges for entry in listed)
    if has_gauge and _is_timed(store, settings):
        from quickturn.models.self_checks import speech_now

        load = partial(load_voice, threads=settings.threads or default_threads())
        store.choose("speech", None, language, load, speech_now)
    chosen = _pull_choice(store, "speech", None, language)
    for entry in listed:
        if has_gauge and not entry.gauges and entry.id != chosen:
            try:
                _pull_choice(store, "speech", entry.id, None)
            except ModelError as error:
                typer.echo(error, err=True)


def _is_timed(store: ModelStore, settings: Settings) -> bool:
    """Whether this machine's speed decides its models. A GPU gets the best without a timing."""
    return settings.provider in TIMED_PROVIDERS and not store.for_gpu


def _pull_choice(store: ModelStore, job: ModelJob, named: str | None, language: str | None) -> str:
    choice = store.choose(job, named, language, load=Path, check=None)
    if choice.fallback:
        typer.echo(choice.fallback, err=True)
    typer.echo(f"{choice.id} is ready.")
    return choice.id


def _pull_translation(store: ModelStore, settings: Settings) -> None:
    """Pull the starting pairs, and fail if any is missing: there may be no network later."""
    named = settings.translator
    offered = pairs.offered_pairs(named, store)
    if offered is not None:
        failures = []
        wanted = pairs.starting_pairs(named, settings.languages, store)[0]
        one_pair_of_each_model = {offered[pair] or pair: pair for pair in wanted}
        for pair in one_pair_of_each_model.values():
            try:
                _pull_choice(store, "translation", offered[pair], ">".join(pair))
            except ModelError as error:
                failures.append(str(error))
        if failures:
            raise ModelError("\n".join(failures))
    elif named and not pairs.is_chat_address(named):
        store.pull(named)
        typer.echo(f"{named} is ready.")
    elif named == pairs.OWN_CHAT and settings.only and not pairs.is_url(settings.llm):
        _pull_choice(store, "chat", settings.llm, next(map(base_code, settings.languages), None))


@app.command()
def path(
    context: typer.Context, name: Annotated[str, typer.Argument(metavar="ID", help=_ID_HELP)]
) -> None:
    """Print a model's built file or folder, pulling it first if need be."""
    typer.echo(ModelStore(context.obj).path(name))


@app.command()
def remove(
    context: typer.Context, ids: Annotated[list[str], typer.Argument(help=_ID_HELP)]
) -> None:
    """Delete models from the cache. Your own files are never deleted."""
    store = ModelStore(context.obj)
    for name in ids:
        store.remove(name)
        typer.echo(f"Removed {name}.")


@app.command()
def export(
    context: typer.Context,
    bundle: Annotated[Path, typer.Argument(help="The file to write, such as models.zip.")],
    ids: Annotated[list[str] | None, typer.Argument(help="By default, every cached model.")] = None,
) -> None:
    """Write built models to one file, for a machine that has no network."""
    for name in ModelStore(context.obj).export_bundle(bundle, ids or ()):
        typer.echo(f"Exported {name}.")


@app.command("import")
def import_bundle(
    context: typer.Context,
    bundle: Annotated[Path, typer.Argument(help="A file from `quickturn models export`.")],
) -> None:
    """Verify a bundle and add its models to the cache."""
    for name in ModelStore(context.obj).import_bundle(bundle):
        typer.echo(f"Imported {name}.")


@app.command()
def compare(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="ID", help="A translation model.")],
    file: Annotated[
        Path, typer.Argument(help="A sentence a line, and after a tab its translation if known.")
    ],
    source: Annotated[str, typer.Option("--from", help="The sentences' language.")],
    target: Annotated[str, typer.Option("--to", help="The language to translate into.")],
) -> None:
    """Check a translation model in int8 against float32, on your own sentences."""
    from quickturn.models import comparison

    pair = base_code(source), base_code(target)
    try:
        sample = comparison.read_sample(decode_text(file.read_bytes(), str(file), languages=pair))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {describe_os_error(error)}.") from None
    outputs = comparison.compare(context.obj, name, pair, sample.sources)
    same = sum(a == b for a, b in zip(outputs.int8, outputs.float32, strict=True))
    typer.echo(f"Identical: {same} of {len(sample.sources)} sentences")
    typer.echo(
        f"chrF of int8 against float32: {comparison.chrf(outputs.int8, outputs.float32):.2f}"
    )
    if sample.references:
        int8 = comparison.chrf(outputs.int8, sample.references)
        float32 = comparison.chrf(outputs.float32, sample.references)
        typer.echo(f"chrF against your translations: int8 {int8:.2f}, float32 {float32:.2f}")
        if float32 - int8 > MAX_CHRF_LOSS:
            typer.echo(f"int8 loses more than {MAX_CHRF_LOSS} on this sample.", err=True)
            raise typer.Exit(1)
