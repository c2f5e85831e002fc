"""The two runs of `quickturn turns`, from a manifest to its figures."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.progress import track

from quickturn.engine import Engine
from quickturn.lab.turns import curves, training
from quickturn.lab.turns.curves import Point
from quickturn.lab.turns.recordings import Recording, altered_copies, read_manifest, synthesised
from quickturn.lab.turns.replay import Replay, Replayer
from quickturn.models.lineup.lineup import InputModels, ModelRegistry
from quickturn.models.lineup.voices import load_voice
from quickturn.models.recognition.recogniser import language_code
from quickturn.models.recognition.smart_turn import SmartTurn
from quickturn.models.recognition.turn_end import TurnEndModel, WaitCurve
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings

PATIENCES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5, 2.0)


@dataclass(frozen=True)
class Evaluation:
    turns: int
    trained_on: int  # of those turns
    unheard: int  # turns in which no speech was found
    model: dict[float, Point]  # by patience; empty if no model fits the recogniser and language
    smart_turn: list[Point]
    timer: list[Point]


@dataclass(frozen=True)
class Recipe:
    cut_off_share: float
    altered_share: float
    dialogues: Sequence[Path]
    synthesised_turns: int
    voices: Sequence[str]


@dataclass(frozen=True)
class Training:
    """How the new model does on turns from groups that it was not fitted to."""

    turns: int
    model: dict[float, Point]  # by patience
    earlier: list[Point]  # the model that it was tuned from, if any
    timer: list[Point]


def evaluate(
    manifest: Path, settings: Settings, keep: Path | None, *, as_calls: bool
) -> Evaluation:
    recordings = read_manifest(manifest)
    with Engine(settings) as engine:
        input_models = _ears(engine.models, recordings)
        smart_turn = SmartTurn(engine.models.store.path(_in_use(engine.models, "turn_end")), 1)
        replays = _replay(recordings, input_models, smart_turn, engine.models.threads, keep)
    model = _model_for(recordings, input_models)
    if model:
        training.score(model.network, replays)
    return Evaluation(
        turns=len(replays),
        trained_on=_trained_on(model, recordings) if model else 0,
        unheard=sum(not replay.pauses for replay in replays),
        model=_by_patience(replays, model.curve, as_calls=as_calls) if model else {},
        smart_turn=curves.smart_turn_curve(replays),
        timer=curves.timer_curve(replays),
    )


def train(
    manifest: Path, settings: Settings, keep: Path | None, recipe: Recipe, output: Path
) -> Training:
    """Tunes the model in the package or, if that has heard these recordings, starts afresh."""
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: it must be a file in a folder that exists.")
    originals = read_manifest(manifest)
    training.groups_of(originals)
    with Engine(settings.model_copy(update={"turn_model": None})) as engine:
        models = engine.models
        input_models = _ears(models, originals)
        name = _in_use(models, "recognition")
        if not input_models.recogniser.fingerprint:
            raise InputError(f"An end-of-turn model reads Whisper's state, which {name} lacks.")
        recordings = [*originals, *altered_copies(originals, recipe.altered_share)]
        if recipe.dialogues:
            names = recipe.voices or [_default_voice(models, originals[0].language)]
            voices = {name: load_voice(models.store.path(name, "speech"), 1) for name in names}
            recordings += synthesised(recipe.dialogues, voices, recipe.synthesised_turns)
        replays = _replay(recordings, input_models, None, models.threads, keep)

    tested = replays[: len(originals)]
    start, earlier = _model_for(originals, input_models), []
    if start and _trained_on(start, originals):
        start = None
    if start:
        training.score(start.network, tested)
        earlier = list(_by_patience(tested, start.curve).values())
    network, curve = training.train(replays, recipe.cut_off_share, start.network if start else None)
    checksums = frozenset(recording.checksum for recording in originals)
    TurnEndModel(
        network,
        curve,
        name,
        input_models.recogniser.fingerprint,
        _languages(originals),
        checksums | start.checksums if start else checksums,
    ).save(output)
    return Training(len(tested), _by_patience(tested, curve), earlier, curves.timer_curve(tested))


def _languages(recordings: Sequence[Recording]) -> tuple[str, ...]:
    return tuple(sorted({recording.language for recording in recordings}))


def _ears(models: ModelRegistry, recordings: Sequence[Recording]) -> InputModels:
    input_models = asyncio.run(models.input_models(*_languages(recordings)))
    for language in _languages(recordings):
        language_code(language, input_models.recogniser)
    return input_models


def _in_use(models: ModelRegistry, job: str) -> str:
    return next(model.id for model in models.in_use() if model.job == job)


def _default_voice(models: ModelRegistry, language: str) -> str:
    asyncio.run(models.voice_to_read(None, language))
    return _in_use(models, "speech")


def _model_for(recordings: Sequence[Recording], input_models: InputModels) -> TurnEndModel | None:
    languages = set(_languages(recordings))
    return next(
        (model for model in input_models.turn_models if languages <= set(model.languages)), None
    )


def _trained_on(model: TurnEndModel, recordings: Sequence[Recording]) -> int:
    return sum(recording.checksum in model.checksums for recording in recordings)


def _replay(
    recordings: Sequence[Recording],
    input_models: InputModels,
    smart_turn: SmartTurn | None,
    threads: int,
    keep: Path | None,
) -> list[Replay]:
    try:
        if keep:
            keep.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {keep}: {str(error.strerror).lower()}.") from None
    shareable = input_models.recogniser.on_one_thread()
    replayer = Replayer(
        shareable or input_models.recogniser, input_models.voice_activity, smart_turn, keep
    )
    replays = replayer.replay_all(recordings, threads if shareable else 1)
    console = Console(stderr=True)
    quiet = not console.is_terminal
    replayed = list(track(replays, "Listening", len(recordings), console=console, disable=quiet))
    if not any(replay.pauses for replay in replayed):
        raise InputError("There is no speech in any of the recordings.")
    return replayed


def _by_patience(
    replays: Sequence[Replay], curve: WaitCurve, *, as_calls: bool = False
) -> dict[float, Point]:
    return {
        patience: curves.measure(replays, curves.by_model(curve, patience), as_calls=as_calls)
        for patience in PATIENCES
    }
