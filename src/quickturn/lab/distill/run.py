"""One run, stage by stage: choose the examples, ask the teacher, train, export and compare."""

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
from quickturn.models.pairs import offered_pairs
from quickturn.models.registry import public_id
from quickturn.models.store import ModelStore
from quickturn.runtime.errors import InputError
from quickturn.runtime.machine import usable_cores
from quickturn.runtime.settings import Settings

LOGGED_EVERY_S = 15.0  # where there is no terminal for a progress bar
_LOCAL_TRANSLATOR = "the local translator"


@dataclass(frozen=True)
class ExampleSplit:
    """A run's examples: those to train on, and those that are held out."""

    train: list[Example]
    test: list[Example]


class DistillRun:
    """Takes a folder through whichever stages it has not finished, with progress on stderr."""

    def __init__(self, folder: RunFolder, recipe: DistillRecipe, settings: Settings) -> None:
        self._folder = folder
        self._recipe = recipe
        self._settings = settings
        self.model = folder.path / f"tuned-{recipe.quantise}.gguf"

    def finish(self, teacher: ComparedModel | None, owners: Sequence[str] = ()) -> DistillVerdict:
        """Do the stages that are left. `owners` are the workspaces that keys open."""
        if not (self.model.exists() or find_spec("torch")):
            raise InputError(
                "Training needs PyTorch. Run this as `uv run --extra distill quickturn distill`, "
                'or install it with `pip install ".[distill]"` in the clone.'
            )
        folder = self._folder
        examples = folder.read(EXAMPLES, ExampleSplit) or self._choose_examples(owners)
        folder.write(RECIPE, self._recipe)
        # The teacher is asked before training, as it is the likeliest thing to be mistyped.
        teacher_answers = self._teacher_answers(teacher, examples)
        if not self.model.exists():
            self._train(examples.train)
        student_id = public_id(self._recipe.student)
        untuned = ComparedModel.local(student_id, folder.untuned, self._settings)
        tuned = ComparedModel.local(self.model.name, self.model, self._settings)
        verdict = judge(
            [example.reply for example in examples.test],
            teacher_answers,
            self._answers("untuned", untuned, examples),
            self._answers(self.model.stem, tuned, examples),
        )
        folder.write("verdict.json", verdict)
        return verdict

    def _choose_examples(self, owners: Sequence[str]) -> ExampleSplit:
        """Gather the examples, fetch the student, and split those that fit it."""
        skipped = Counter[str]()
        found = gather(self._recipe, self._settings, owners, skipped)
        newest = found[-self._recipe.max_examples :]
        skipped["older than --max-examples allows"] = len(found) - len(newest)
        try:
            split(newest)  # too few are refused before anything is downloaded
            self._folder.write(RECIPE, self._recipe)
            self._fetch_student()
            with closing(ExampleTokeniser(self._folder.untuned, self._recipe.pair)) as tokeniser:
                fitting = [example for example in newest if tokeniser.tokenise(example)]
            unfit = f"over {MAX_EXAMPLE_TOKENS} tokens or refused by the student's template"
            skipped[unfit] = len(newest) - len(fitting)
            train, test = split(fitting)
        finally:
            for reason, count in skipped.items():
                if count:
                    _say(f"Left out, {reason}: {count:,}.")
        _say(f"{len(train):,} examples to train on, and {len(test):,} held out.")
        examples = ExampleSplit(train, test)
        self._folder.write(EXAMPLES, examples)
        return examples

    def _fetch_student(self) -> None:
        """Copy the student's weights into the folder, and convert them to the untuned GGUF."""
        folder = self._folder
        name = self._recipe.student
        self._settings.cache.mkdir(parents=True, exist_ok=True)
        with ModelStore(self._settings).original(name) as original:
            if not (original / "config.json").is_file():
                raise InputError(f"A student must have safetensors weights, and {name} has none.")
            layers = LlamaConfig.read(original).num_hidden_layers
            if self._recipe.drop_layers >= layers:
                raise InputError(f"Bad --drop-layers: {name} has only {layers} layers.")
            _say(f"Preparing {name}...")
            build.convert(original, folder.untuned)
            shutil.rmtree(folder.student, ignore_errors=True)
            folder.student.mkdir()
            for pattern in ("*.json", "*.jinja", "model*.safetensors"):
                for file in original.glob(pattern):
                    shutil.copyfile(file, folder.student / file.name)

    def _teacher_answers(self, named: ComparedModel | None, examples: ExampleSplit) -> Answers:
        """Return the named teacher's answers.

        Without one, they are those of an earlier run, the local translator's, or the recorded ones.
        """
        stored = self._folder.read(_answers_file("teacher"), Answers)
        if stored and not named:
            if len(stored.answers) == len(examples.test):
                return stored
            if stored.model != _LOCAL_TRANSLATOR:
                raise InputError(
                    f"The run stopped while asking {stored.model}. Pass --teacher again."
                )
        if teacher := named or self._local_translator():
            return self._answers("teacher", teacher, examples)
        return Answers("as recorded", [Answer(each.reply, each.wait_ms) for each in examples.test])

    def _local_translator(self) -> ComparedModel | None:
        if not self._recipe.pair:
            return None
        offered = offered_pairs(self._settings.translator, ModelStore(self._settings))
        if offered is None or self._recipe.pair in offered:
            return ComparedModel(_LOCAL_TRANSLATOR, self._settings)
        return None

    def _train(self, examples: Sequence[Example]) -> None:
        folder = self._folder
        recipe = self._recipe
        with closing(ExampleTokeniser(folder.untuned, recipe.pair)) as tokeniser:
            tokenised = [tokeniser.tokenise(example) for example in examples]
        from quickturn.lab.distill.training import LoraTraining, export  # it needs PyTorch

        threads = self._settings.threads or usable_cores()
        training = LoraTraining(folder, recipe, [each for each in tokenised if each], threads)
        if dropped := training.dropped:
            _say(f"Dropped layers {dropped[0]} to {dropped[-1]}, which changed the replies least.")
        label = f"Training on {training.device} in {str(training.dtype).removeprefix('torch.')}"
        with _progress(label, training.done, training.total) as advance:
            for loss in training.steps():
                advance(f"loss {loss:.2f}")
        _say(f"Writing {self.model}...")
        export(training.student, folder.student, self.model, recipe.quantise, recipe.pair)

    def _answers(self, role: str, model: ComparedModel, examples: ExampleSplit) -> Answers:
        """Ask a model the held-out examples that it has not answered, and save each answer."""
        file_name = _answers_file(role)
        stored = self._folder.read(file_name, Answers)
        given = stored if stored and stored.model == model.label else Answers(model.label, [])
        unasked = examples.test[len(given.answers) :]
        if not unasked:
            return given
        with _progress(f"Asking {model.label}", len(given.answers), len(examples.test)) as advance:

            def keep(answer: Answer) -> None:
                given.answers.append(answer)
                self._folder.write(file_name, given)
                advance("")

            ask(model, self._recipe.pair, examples.train[0], unasked, keep)
        return given


def _answers_file(role: str) -> str:
    return f"answers-{role}.json"


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


@contextmanager
def _progress(label: str, done: int, total: int) -> Iterator[Callable[[str], None]]:
    """Show a bar, or lines without a terminal. Yields what to call, with a remark, after a step."""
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
        logged_s = time.monotonic()

        def log(*remarks: str) -> None:
            if not console.is_terminal:
                count = f"{label}: {bar.tasks[0].completed:.0f} of {total}"
                _say(", ".join(part for part in (count, *remarks) if part))

        def advance(remark: str) -> None:
            nonlocal logged_s
            bar.update(task, advance=1, remark=remark)
            if time.monotonic() - logged_s >= LOGGED_EVERY_S:
                logged_s = time.monotonic()
                left_s = bar.tasks[0].time_remaining
                log(remark, f"{timedelta(seconds=left_s)} left" if left_s else "")

        log()
        yield advance


def show(verdict: DistillVerdict, *, translates: bool) -> None:
    """Print the three models' scores as a table, and what tuning gained."""
    wait = "Sentence" if translates else "First token"
    table = Table("", "chrF", "Same", f"{wait}, p50", "p95", box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    table.add_column("Model", overflow="fold")
    scores = {"Teacher": verdict.teacher, "Untuned": verdict.untuned, "Tuned": verdict.tuned}
    for role, score in scores.items():
        waits = ["", ""]
        if score.wait_ms:
            waits = [f"{score.wait_ms.p50:.0f} ms", f"{score.wait_ms.p95:.0f} ms"]
        table.add_row(role, f"{score.chrf:.1f}", f"{score.same:.0%}", *waits, Text(score.model))
    Console(highlight=False).print(table)
    gain = verdict.gain
    sentence = f"Tuning gained {gain.value:.1f} chrF (95%: {gain.low:.1f} to {gain.high:.1f})"
    if verdict.gap_closed is not None:
        sentence += f", {verdict.gap_closed:.0%} of the gap to the teacher"
    print(f"{sentence}.")
