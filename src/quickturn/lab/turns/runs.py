"""The two runs of `quickturn turns`."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Template
from rich.console import Console
from rich.progress import track
from rich.table import Table

from quickturn.engine import Engine
from quickturn.lab.turns import replay as curves
from quickturn.lab.turns import training
from quickturn.lab.turns.recordings import TurnRecording, altered_copies, read_manifest, synthesised
from quickturn.lab.turns.replay import CurvePoint, Replay, Replayer, mean_wait_at
from quickturn.models.recogniser import language_code
from quickturn.models.registry import InputModels, ModelRegistry
from quickturn.models.store.families import load_voice
from quickturn.models.turn_end import SmartTurn, TurnEndModel, WaitCurve
from quickturn.runtime.errors import InputError
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings

PATIENCES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5, 2.0)


@dataclass(frozen=True)
class TurnEvaluation:
    turns: int
    trained_on: int  # of those turns
    unheard: int  # turns in which no speech was found
    model: dict[
        float, CurvePoint
    ]  # by patience; empty if no model fits the recogniser and language
    smart_turn: list[CurvePoint]
    timer: list[CurvePoint]


@dataclass(frozen=True)
class TurnRecipe:
    cut_off_share: float
    altered_share: float
    dialogues: Sequence[Path]
    synthesised_turns: int
    voices: Sequence[str]


@dataclass(frozen=True)
class TurnTrainingResult:
    """How the new model does on turns from groups that it was not fitted to."""

    turns: int
    model: dict[float, CurvePoint]  # by patience
    earlier: list[CurvePoint]  # the model that it was tuned from, if any
    timer: list[CurvePoint]


def evaluate(
    manifest: Path, settings: Settings, keep: Path | None, *, as_calls: bool
) -> TurnEvaluation:
    recordings = read_manifest(manifest)
    with Engine(settings) as engine:
        input_models = _ears(engine.models, recordings)
        smart_turn = SmartTurn(engine.models.store.path(_in_use(engine.models, "turn_end")), 1)
        replays = _replay(recordings, input_models, smart_turn, engine.models.threads, keep)
    model = _model_for(recordings, input_models)
    if model:
        training.score(model.network, replays)
    return TurnEvaluation(
        turns=len(replays),
        trained_on=_trained_on(model, recordings) if model else 0,
        unheard=sum(not replay.pauses for replay in replays),
        model=_by_patience(replays, model.curve, as_calls=as_calls) if model else {},
        smart_turn=curves.smart_turn_curve(replays),
        timer=curves.timer_curve(replays),
    )


def train(
    manifest: Path, settings: Settings, keep: Path | None, recipe: TurnRecipe, output: Path
) -> TurnTrainingResult:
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
    return TurnTrainingResult(
        len(tested), _by_patience(tested, curve), earlier, curves.timer_curve(tested)
    )


def _languages(recordings: Sequence[TurnRecording]) -> tuple[str, ...]:
    return tuple(sorted({recording.language for recording in recordings}))


def _ears(models: ModelRegistry, recordings: Sequence[TurnRecording]) -> InputModels:
    input_models = asyncio.run(models.input_models(*_languages(recordings)))
    for language in _languages(recordings):
        language_code(language, input_models.recogniser)
    return input_models


def _in_use(models: ModelRegistry, job: str) -> str:
    return next(model.id for model in models.in_use() if model.job == job)


def _default_voice(models: ModelRegistry, language: str) -> str:
    asyncio.run(models.voice_to_read(None, language))
    return _in_use(models, "speech")


def _model_for(
    recordings: Sequence[TurnRecording], input_models: InputModels
) -> TurnEndModel | None:
    languages = set(_languages(recordings))
    return next(
        (model for model in input_models.turn_models if languages <= set(model.languages)), None
    )


def _trained_on(model: TurnEndModel, recordings: Sequence[TurnRecording]) -> int:
    return sum(recording.checksum in model.checksums for recording in recordings)


def _replay(
    recordings: Sequence[TurnRecording],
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
) -> dict[float, CurvePoint]:
    return {
        patience: curves.measure(replays, curves.by_model(curve, patience), as_calls=as_calls)
        for patience in PATIENCES
    }


PLOT = Path(__file__).with_name("plot.svg")
LONGEST_DRAWN_MS = 1600
SHOWN_SHARES = (0.2, 0.15, 0.1, 0.05, 0.02)  # where there is no model to set the rows


def show_evaluation(evaluation: TurnEvaluation) -> None:
    console = Console(highlight=False)
    others = {"Smart Turn": evaluation.smart_turn, "Timer": evaluation.timer}
    if evaluation.model:
        console.print(_table(evaluation.turns, evaluation.model, others))
    else:
        console.print("No end-of-turn model fits this recogniser and language.")
        table = Table("Cut off", *others, title=f"Mean waits in ms, of {evaluation.turns:,} turns")
        for share in SHOWN_SHARES:
            table.add_row(f"{share:.0%}", *_waits_at(share, others))
        console.print(table)
    if evaluation.trained_on:
        count = evaluation.trained_on
        console.print(f"The model was trained on {count:,} of these turns, which flatters it.")
    if evaluation.unheard:
        console.print(f"No speech was found in {evaluation.unheard:,} of the recordings.")


def show_training(training: TurnTrainingResult) -> None:
    console = Console(highlight=False)
    others = {"Default model": training.earlier} if training.earlier else {}
    console.print(_table(training.turns, training.model, others | {"Timer": training.timer}))
    console.print("Each turn was judged by a model that had not heard its group.")
    default = training.model[1.0]
    for name, curve in (others | {"Timer": training.timer}).items():
        if mean_wait_at(curve, default.cut_off_share) < default.mean_ms:
            console.print(f"The {name.lower()} did better. More recordings may help.")


def draw(evaluation: TurnEvaluation, path: Path) -> None:
    curves = {
        "quickturn": list(evaluation.model.values()),
        "Smart Turn": evaluation.smart_turn,
        "Timer": evaluation.timer,
    }
    drawn = {
        name: [point for point in curve if point.mean_ms <= LONGEST_DRAWN_MS]
        for name, curve in curves.items()
        if curve
    }
    highest = max((point.cut_off_share for curve in drawn.values() for point in curve), default=0)
    svg = Template(PLOT.read_text("utf-8")).render(
        curves=drawn,
        default=evaluation.model.get(1.0),
        turns=evaluation.turns,
        right_ms=LONGEST_DRAWN_MS,
        top_percent=max(math.ceil(highest * 20), 1) * 5,
    )
    with replacing(path) as file:
        file.write(svg.encode())


def _table(
    turns: int, model: Mapping[float, CurvePoint], others: Mapping[str, Sequence[CurvePoint]]
) -> Table:
    table = Table(
        title=f"Waits in ms, of {turns:,} turns",
        caption="After p95: the mean wait with which each cuts off as many turns.",
        box=None,
    )
    for heading in ("Patience", "Cut off", "Mean", "p50", "p95", *others):
        table.add_column(heading, justify="right")
    for patience, point in model.items():
        waits = (f"{ms:,.0f}" for ms in (point.mean_ms, point.median_ms, point.p95_ms))
        share = point.cut_off_share
        table.add_row(f"{patience:g}", f"{share:.1%}", *waits, *_waits_at(share, others))
    return table


def _waits_at(share: float, curves: Mapping[str, Sequence[CurvePoint]]) -> list[str]:
    waits_ms = (mean_wait_at(curve, share) for curve in curves.values())
    return ["never" if math.isnan(ms) else f"{ms:,.0f}" for ms in waits_ms]
