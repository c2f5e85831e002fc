"""`quickturn turns evaluate` and `train`, from a manifest to their tables and plot."""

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
from quickturn.lab.turns import training
from quickturn.lab.turns.recordings import TurnRecording, altered_copies, read_manifest, synthesised
from quickturn.lab.turns.replay import (
    CurvePoint,
    Replay,
    Replayer,
    by_model,
    mean_wait_at,
    measure,
    smart_turn_curve,
    timer_curve,
)
from quickturn.models.recogniser import language_code
from quickturn.models.registry import InputModels, ModelRegistry
from quickturn.models.store.families import load_voice
from quickturn.models.turn_end import SmartTurn, TurnEndModel, WaitCurve
from quickturn.runtime.errors import InputError, describe_os_error
from quickturn.runtime.files import replacing
from quickturn.runtime.settings import Settings

PATIENCES = (0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5, 2.0)
PLOT = Path(__file__).with_name("plot.svg")
LONGEST_DRAWN_MS = 1600
SHOWN_SHARES = (0.2, 0.15, 0.1, 0.05, 0.02)  # the table's rows, where no model sets them


@dataclass(frozen=True)
class TurnEvaluation:
    """Cut-offs against wait on some recordings, for the end-of-turn model and two baselines."""

    turns: int
    trained_on: int  # of those turns
    unheard: int  # turns in which no speech was found
    model: dict[float, CurvePoint]  # by patience; empty if none fits the recogniser and language
    smart_turn: list[CurvePoint]
    timer: list[CurvePoint]


@dataclass(frozen=True)
class TurnRecipe:
    """The options of `turns train`: the target share of cut-offs, and what to add to the data."""

    cut_off_share: float
    altered_share: float
    dialogues: Sequence[Path]
    synthesised_turns: int
    voices: Sequence[str]


@dataclass(frozen=True)
class TurnTrainingResult:
    """How a new model does on turns from groups that it was not fitted to."""

    turns: int
    model: dict[float, CurvePoint]  # by patience
    earlier: list[CurvePoint]  # the model that it was tuned from, if any
    timer: list[CurvePoint]


def evaluate(
    manifest: Path, settings: Settings, keep: Path | None, *, as_calls: bool
) -> TurnEvaluation:
    """Replay a manifest's turns and measure each rule. `keep` caches what the models computed."""
    recordings = read_manifest(manifest)
    with Engine(settings) as engine:
        models = engine.models
        input_models = _load_input_models(models, recordings)
        smart_turn = SmartTurn(models.store.path(_id_in_use(models, "turn_end")), 1)
        replays = _replay(recordings, input_models, smart_turn, models.threads, keep)
    model = _turn_model_for(recordings, input_models)
    if model:
        training.score(model.network, replays)
    return TurnEvaluation(
        turns=len(replays),
        trained_on=_count_trained_on(model, recordings) if model else 0,
        unheard=len([replay for replay in replays if not replay.pauses]),
        model=_by_patience(replays, model.curve, as_calls=as_calls) if model else {},
        smart_turn=smart_turn_curve(replays),
        timer=timer_curve(replays),
    )


def train(
    manifest: Path, settings: Settings, keep: Path | None, recipe: TurnRecipe, output: Path
) -> TurnTrainingResult:
    """Train a model on a manifest's turns, and save it as `output`.

    It is tuned from the model in the package, unless that was trained on any of these recordings.
    """
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"Cannot write {output}: it must be a file in a folder that exists.")
    originals = read_manifest(manifest)
    training.groups_of(originals)  # too few are refused before any model loads
    with Engine(settings.model_copy(update={"turn_model": None})) as engine:
        models = engine.models
        input_models = _load_input_models(models, originals)
        recogniser_id = _id_in_use(models, "recognition")
        fingerprint = input_models.recogniser.fingerprint
        if not fingerprint:
            raise InputError(
                f"An end-of-turn model reads Whisper's state, which {recogniser_id} lacks."
            )
        recordings = [*originals, *_extra_recordings(originals, recipe, models)]
        replays = _replay(recordings, input_models, None, models.threads, keep)

    tested = replays[: len(originals)]
    checksums = frozenset(recording.checksum for recording in originals)
    shipped = _turn_model_for(originals, input_models)
    start = None
    earlier = []
    if shipped and not _count_trained_on(shipped, originals):
        start = shipped.network
        checksums |= shipped.checksums
        training.score(start, tested)
        earlier = list(_by_patience(tested, shipped.curve).values())
    network, curve = training.train(replays, recipe.cut_off_share, start)
    languages = _languages(originals)
    TurnEndModel(network, curve, recogniser_id, fingerprint, languages, checksums).save(output)
    return TurnTrainingResult(
        len(tested), _by_patience(tested, curve), earlier, timer_curve(tested)
    )


def _extra_recordings(
    originals: Sequence[TurnRecording], recipe: TurnRecipe, models: ModelRegistry
) -> list[TurnRecording]:
    """Return the altered copies and the synthesised turns that the recipe asks for."""
    recordings = altered_copies(originals, recipe.altered_share)
    if recipe.dialogues:
        names = recipe.voices or [_default_voice(models, originals[0].language)]
        voices = {name: load_voice(models.store.path(name, "speech"), 1) for name in names}
        recordings += synthesised(recipe.dialogues, voices, recipe.synthesised_turns)
    return recordings


def _languages(recordings: Sequence[TurnRecording]) -> tuple[str, ...]:
    return tuple(sorted({recording.language for recording in recordings}))


def _load_input_models(models: ModelRegistry, recordings: Sequence[TurnRecording]) -> InputModels:
    input_models = asyncio.run(models.input_models(*_languages(recordings)))
    for language in _languages(recordings):
        language_code(language, input_models.recogniser)  # refuses one that the recogniser lacks
    return input_models


def _id_in_use(models: ModelRegistry, job: str) -> str:
    return next(model.id for model in models.in_use() if model.job == job)


def _default_voice(models: ModelRegistry, language: str) -> str:
    asyncio.run(models.voice_to_read(None, language))
    return _id_in_use(models, "speech")


def _turn_model_for(
    recordings: Sequence[TurnRecording], input_models: InputModels
) -> TurnEndModel | None:
    """Return the first end-of-turn model that knows every language of these recordings."""
    for model in input_models.turn_models:
        if set(_languages(recordings)) <= set(model.languages):
            return model
    return None


def _count_trained_on(model: TurnEndModel, recordings: Sequence[TurnRecording]) -> int:
    return len([recording for recording in recordings if recording.checksum in model.checksums])


def _replay(
    recordings: Sequence[TurnRecording],
    input_models: InputModels,
    smart_turn: SmartTurn | None,
    threads: int,
    keep: Path | None,
) -> list[Replay]:
    """Replay with a progress bar, several at once if the recogniser can run on one thread."""
    if keep:
        try:
            keep.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make {keep}: {describe_os_error(error)}.") from None
    single_threaded = input_models.recogniser.on_one_thread()
    recogniser = single_threaded or input_models.recogniser
    replayer = Replayer(recogniser, input_models.voice_activity, smart_turn, keep)
    pending = replayer.replay_all(recordings, threads if single_threaded else 1)
    console = Console(stderr=True)
    quiet = not console.is_terminal
    replays = list(track(pending, "Listening", len(recordings), console=console, disable=quiet))
    if not any(replay.pauses for replay in replays):
        raise InputError("There is no speech in any of the recordings.")
    return replays


def _by_patience(
    replays: Sequence[Replay], curve: WaitCurve, *, as_calls: bool = False
) -> dict[float, CurvePoint]:
    return {
        patience: measure(replays, by_model(curve, patience), as_calls=as_calls)
        for patience in PATIENCES
    }


def show_evaluation(evaluation: TurnEvaluation) -> None:
    """Print the model's figures beside the baselines', or the baselines' alone."""
    console = Console(highlight=False)
    baselines = {"Smart Turn": evaluation.smart_turn, "Timer": evaluation.timer}
    if evaluation.model:
        console.print(_table(evaluation.turns, evaluation.model, baselines))
    else:
        console.print("No end-of-turn model fits this recogniser and language.")
        title = f"Mean waits in ms, of {evaluation.turns:,} turns"
        table = Table("Cut off", *baselines, title=title)
        for share in SHOWN_SHARES:
            table.add_row(f"{share:.0%}", *_waits_at(share, baselines))
        console.print(table)
    if evaluation.trained_on:
        count = evaluation.trained_on
        console.print(f"The model was trained on {count:,} of these turns, which flatters it.")
    if evaluation.unheard:
        console.print(f"No speech was found in {evaluation.unheard:,} of the recordings.")


def show_training(result: TurnTrainingResult) -> None:
    """Print a new model's figures, and name any baseline that did better."""
    console = Console(highlight=False)
    baselines = {"Default model": result.earlier} if result.earlier else {}
    baselines["Timer"] = result.timer
    console.print(_table(result.turns, result.model, baselines))
    console.print("Each turn was judged by a model that had not heard its group.")
    default = result.model[1.0]
    for name, curve in baselines.items():
        if mean_wait_at(curve, default.cut_off_share) < default.mean_ms:
            console.print(f"The {name.lower()} did better. More recordings may help.")


def draw(evaluation: TurnEvaluation, path: Path) -> None:
    """Write the three curves to an SVG file."""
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
        top_percent=max(math.ceil(highest * 20), 1) * 5,  # rounded up to a multiple of 5
    )
    with replacing(path) as file:
        file.write(svg.encode())


def _table(
    turns: int, model: Mapping[float, CurvePoint], baselines: Mapping[str, Sequence[CurvePoint]]
) -> Table:
    table = Table(
        title=f"Waits in ms, of {turns:,} turns",
        caption="After p95: the mean wait with which each cuts off as many turns.",
        box=None,
    )
    for heading in ("Patience", "Cut off", "Mean", "p50", "p95", *baselines):
        table.add_column(heading, justify="right")
    for patience, point in model.items():
        waits = [f"{ms:,.0f}" for ms in (point.mean_ms, point.median_ms, point.p95_ms)]
        share = point.cut_off_share
        table.add_row(f"{patience:g}", f"{share:.1%}", *waits, *_waits_at(share, baselines))
    return table


def _waits_at(share: float, curves: Mapping[str, Sequence[CurvePoint]]) -> list[str]:
    waits_ms = [mean_wait_at(curve, share) for curve in curves.values()]
    return ["never" if math.isnan(ms) else f"{ms:,.0f}" for ms in waits_ms]
