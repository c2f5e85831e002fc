"""One run, stage by stage."""

import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec

from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from quickturn.lab.distill.evaluation import (
    Answer,
    Answers,
    ComparedModel,
    DistillVerdict,
    ask,
    judge,
)
from quickturn.lab.distill.examples import Example, gather, split
from quickturn.lab.distill.folder import EXAMPLES, RECIPE, DistillRecipe, RunFolder
from quickturn.lab.distill.packing import MAX_EXAMPLE_TOKENS, ExampleTokeniser
from quickturn.models.llama import build
from quickturn.models.llama.build import LlamaConfig
from quickturn.models.loader import public_id
from quickturn.models.pairs import offered_pairs
from quickturn.models.store import ModelStore
from quickturn.runtime.errors import InputError
from quickturn.runtime.machine import usable_cores
from quickturn.runtime.settings import Settings

LOGGED_EVERY_S = 15.0  # where there is no terminal for a bar


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def counting(label: str, done: int, total: int) -> Iterator[Callable[[str], None]]:
    """Yield a function to call, with a remark, after each of the steps that are left."""
    console = Console(stderr=True)
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[remark]}"),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(label, total=total, completed=done, remark="")
        said_s = time.monotonic()

        def log(*remarks: str) -> None:
            if not console.is_terminal:
                count = f"{label}: {bar.tasks[0].completed:.0f} of {total}"
                say(", ".join([count, *filter(None, remarks)]))

        def advance(remark: str) -> None:
            nonlocal said_s
            bar.update(task, advance=1, remark=remark)
            if time.monotonic() - said_s >= LOGGED_EVERY_S:
                left_s, said_s = bar.tasks[0].time_remaining, time.monotonic()
                log(remark, f"{timedelta(seconds=left_s)} left" if left_s else "")

        log()
        yield advance


def show(verdict: DistillVerdict, *, translates: bool) -> None:
    wait = "Sentence" if translates else "First token"
    table = Table("", "chrF", "Same", f"{wait}, p50", "p95", box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    table.add_column("Model", overflow="fold")
    rows = {"Teacher": verdict.teacher, "Untuned": verdict.untuned, "Tuned": verdict.tuned}
    for role, row in rows.items():
        waits = (row.wait_ms.p50, row.wait_ms.p95) if row.wait_ms else (None, None)
        cells = ["" if ms is None else f"{ms:.0f} ms" for ms in waits]
        table.add_row(role, f"{row.chrf:.1f}", f"{row.same:.0%}", *cells, Text(row.model))
    Console(highlight=False).print(table)
    gain, closed = verdict.gain, verdict.gap_closed
    share = "" if closed is None else f", {closed:.0%} of the gap to the teacher"
    print(f"Tuning gained {gain.value:.1f} chrF (95%: {gain.low:.1f} to {gain.high:.1f}){share}.")


_LOCAL_TRANSLATOR = "the local translator"


@dataclass(frozen=True)
class ExampleSplit:
    train: list[Example]
    test: list[Example]


class DistillRun:
    def __init__(self, folder: RunFolder, recipe: DistillRecipe, settings: Settings) -> None:
        self._folder, self._recipe, self._settings = folder, recipe, settings
        self.model = folder.path / f"tuned-{recipe.quantise}.gguf"

    def finish(self, teacher: ComparedModel | None, owners: Sequence[str] = ()) -> DistillVerdict:
        """Do whatever stages are left. `owners` are those of the server's API keys."""
        if not (self.model.exists() or find_spec("torch")):
            raise InputError(
                "Training needs PyTorch. Run this as `uv run --extra distill quickturn distill`, "
                'or install it with `pip install ".[distill]"` in the clone.'
            )
        folder, recipe, settings = self._folder, self._recipe, self._settings
        examples = folder.read(EXAMPLES, ExampleSplit) or self._choose(owners)
        folder.write(RECIPE, recipe)
        taught = self._teacher(teacher, examples)  # first, as it is the likeliest to be mistyped
        if not self.model.exists():
            self._train(examples.train)
        untuned = ComparedModel.local(public_id(recipe.student), folder.untuned, settings)
        tuned = ComparedModel.local(self.model.name, self.model, settings)
        verdict = judge(
            [example.reply for example in examples.test],
            taught,
            self._answers("untuned", untuned, examples),
            self._answers(self.model.stem, tuned, examples),
        )
        return folder.write("verdict.json", verdict)

    def _choose(self, owners: Sequence[str]) -> ExampleSplit:
        folder, recipe, skipped = self._folder, self._recipe, Counter[str]()
        found = gather(recipe, self._settings, owners, skipped)
        newest = found[-recipe.max_examples :]
        skipped["older than --max-examples allows"] = len(found) - len(newest)
        try:
            split(newest)  # too few are refused before anything is downloaded
            folder.write(RECIPE, recipe)
            self._fetch_student()
            with closing(ExampleTokeniser(folder.untuned, recipe.pair)) as lessons:
                fitting = [example for example in newest if lessons.of(example)]
            unfit = f"over {MAX_EXAMPLE_TOKENS} tokens or refused by the student's template"
            skipped[unfit] = len(newest) - len(fitting)
            examples = ExampleSplit(*split(fitting))
        finally:
            for reason, count in (+skipped).items():
                say(f"Left out, {reason}: {count:,}.")
        say(f"{len(examples.train):,} examples to train on, and {len(examples.test):,} held out.")
        return folder.write(EXAMPLES, examples)

    def _fetch_student(self) -> None:
        folder, name = self._folder, self._recipe.student
        self._settings.cache.mkdir(parents=True, exist_ok=True)
        with ModelStore(self._settings).original(name) as original:
            if not (original / "config.json").is_file():
                raise InputError(f"A student must have safetensors weights, and {name} has none.")
            if self._recipe.drop_layers >= (layers := LlamaConfig.read(original).num_hidden_layers):
                raise InputError(f"Bad --drop-layers: {name} has only {layers} layers.")
            say(f"Preparing {name}...")
            build.convert(original, folder.untuned)
            shutil.rmtree(folder.student, ignore_errors=True)
            folder.student.mkdir()
            for pattern in "*.json", "*.jinja", "model*.safetensors":
                for file in original.glob(pattern):
                    shutil.copyfile(file, folder.student / file.name)

    def _teacher(self, named: ComparedModel | None, examples: ExampleSplit) -> Answers:
        stored = self._folder.read(_answers_file("teacher"), Answers)
        if not named and stored and len(stored.answers) == len(examples.test):
            return stored
        if not named and stored and stored.model != _LOCAL_TRANSLATOR:
            raise InputError(f"The run stopped while asking {stored.model}. Pass --teacher again.")
        if not named and (pair := self._recipe.pair):
            offered = offered_pairs(self._settings.translator, ModelStore(self._settings))
            if offered is None or pair in offered:
                named = ComparedModel(_LOCAL_TRANSLATOR, self._settings)
        if named:
            return self._answers("teacher", named, examples)
        return Answers("as recorded", [Answer(e.reply, e.wait_ms) for e in examples.test])

    def _train(self, examples: Sequence[Example]) -> None:
        folder, recipe = self._folder, self._recipe
        with closing(ExampleTokeniser(folder.untuned, recipe.pair)) as tokenizer:
            lessons = [lesson for example in examples if (lesson := tokenizer.of(example))]
        from quickturn.lab.distill.training import LoraTraining, export

        training = LoraTraining(folder, recipe, lessons, self._settings.threads or usable_cores())
        if dropped := training.dropped:
            say(f"Dropped layers {dropped[0]} to {dropped[-1]}, which changed the replies least.")
        label = f"Training on {training.device} in {str(training.dtype).removeprefix('torch.')}"
        with counting(label, training.done, training.total) as advance:
            for loss in training.steps():
                advance(f"loss {loss:.2f}")
        say(f"Writing {self.model}...")
        export(training.student, folder.student, self.model, recipe.quantise, recipe.pair)

    def _answers(self, role: str, model: ComparedModel, examples: ExampleSplit) -> Answers:
        stored = self._folder.read(name := _answers_file(role), Answers)
        given = stored if stored and stored.model == model.label else Answers(model.label, [])
        if left := examples.test[len(given.answers) :]:
            with counting(
                f"Asking {model.label}", len(given.answers), len(examples.test)
            ) as advance:

                def keep(answer: Answer) -> None:
                    given.answers.append(answer)
                    self._folder.write(name, given)
                    advance("")

                ask(model, self._recipe.pair, examples.train[0], left, keep)
        return given


def _answers_file(role: str) -> str:
    return f"answers-{role}.json"
