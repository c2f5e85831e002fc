"""Experiments in a running engine: assigning arms, loading their models and watching canaries."""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from contextvars import Context
from typing import TypeAlias

from quickturn.models.chat import Message, Sampling
from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import Pair, SourceSentence
from quickturn.routing.experiments.experiment import (
    CONTROL,
    TREATMENT,
    Arm,
    Experiment,
    ExperimentStore,
)
from quickturn.runtime.context import Caller, random_id
from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.objectives import Objective
from quickturn.runtime.record import Record
from quickturn.runtime.remotes import Task, covers
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import explained

POLL_S = 0.5
USUAL = Arm()  # changes nothing

FALSE_ALARMS = 0.02  # the chance that a good canary is ever rolled back
MIN_BREACHES = 3
_BETS = (0.03, 0.2, 0.8)  # how much of the way to "always" the canary's true rate may lie
_Z_ONE_SIDED_95 = 1.645
_CONTROL_DECAY = 0.998  # the control's rate is that of its last 500 requests or so
_LEAST_RATE = 1e-4

_ModelKey: TypeAlias = tuple[str, Pair | None]  # the pair is None for chat

_log = logging.getLogger("quickturn")


class ArmAssigner:
    """Assigns requests to the arms of the stored experiments, and rolls back a canary that fails.

    It takes up any change to the store's file within `POLL_S`.
    """

    def __init__(self, models: ModelRegistry) -> None:
        self.store = ExperimentStore(models.settings)
        self._models = _ArmModels(models)
        self._active: list[Experiment] = []  # resolved, and the promoted ones first
        self._stored: dict[int, Experiment] = {}  # by number
        self._canaries: dict[int, Canary] = {}  # by number
        self._rolled_back: list[Experiment] = []  # here, whether or not the file says so yet
        self._file_stamp: object = None
        self._poll_at_s = -math.inf
        self._reading = threading.Lock()

    async def arm(self, task: Task, pair: Pair | None, caller: Caller, session: int) -> Arm:
        """Return what the experiments change for this request, and note its arm in its trace."""
        arm, assignment = await self._assign(task, pair, caller, session)
        trace = caller.own_trace
        if assignment and trace:
            trace.arm = assignment
        return arm

    async def model_for(self, caller: Caller, session: int) -> str | None:
        """Return the chat model of this caller's arm, if it has one, without marking the trace."""
        arm, _ = await self._assign("chat", None, caller, session)
        return arm.model

    def judge(self, record: Record) -> None:
        """Show a finished request to its canary, so that a rollback spares the very next one."""
        canary = self._canaries.get(record.experiment)
        reason = canary.judge(record) if canary else None
        if reason:
            self._roll_back(record.experiment, reason)

    async def apply(self) -> None:
        """Take up a change to the store now, and load the chat models that it names."""
        await asyncio.to_thread(self._refresh)
        for experiment in self._active:
            if experiment.task == "chat":
                loads = [self._models.load(arm.model, None) for arm in experiment.arms_in_use]
                await asyncio.gather(*loads)
                if experiment.state == "running":
                    self._check_models(experiment, None)

    async def _assign(
        self, task: Task, pair: Pair | None, caller: Caller, session: int
    ) -> tuple[Arm, tuple[int, int] | None]:
        """Return the combined arm and, in a running experiment, its number and the arm's."""
        if time.monotonic() >= self._poll_at_s:
            if self._read_file_stamp() != self._file_stamp:
                await asyncio.to_thread(self._refresh)
            self._poll_at_s = time.monotonic() + POLL_S
        arm = USUAL
        assignment = None
        for experiment in self._active:
            if experiment.task != task or not covers(experiment.pairs, pair):
                continue
            if experiment.state == "promoted":
                if await self._models.load(experiment.treatment.model, pair):
                    arm = experiment.treatment.over(arm)
            elif caller.measured and self._check_models(experiment, pair):
                side = experiment.arm_of(_unit_of(caller, session))
                chosen = experiment.treatment if side == TREATMENT else experiment.control
                arm = chosen.over(arm)
                assignment = (experiment.number, side)
        return arm, assignment

    def _check_models(self, experiment: Experiment, pair: Pair | None) -> bool:
        """Whether both arms' models are warm. Loads them meanwhile, and rolls back if that failed.

        Nobody is assigned until they are, so no user waits for a load and no arm is blamed for it.
        """
        names = [experiment.control.model, experiment.treatment.model]
        for name in names:
            self._models.start_loading(name, pair)
        for name in names:
            if failure := self._models.failure(name, pair):
                self._roll_back(experiment.number, f"A model did not load: {failure}")
                break
        return all(self._models.is_warm(name, pair) for name in names)

    def _refresh(self) -> None:
        """Read the store's file if it has changed. It blocks."""
        with self._reading:
            stamp = self._read_file_stamp()
            if stamp == self._file_stamp:
                return
            try:
                self._adopt(self.store.read())
            except StoreError as error:
                _log.warning("%s The experiments stay as they were.", error)
            self._file_stamp = stamp

    def _read_file_stamp(self) -> object:
        with suppress(OSError):
            status = self.store.path.stat()
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def _adopt(self, stored: list[Experiment]) -> None:
        """Make these the experiments in force. A canary keeps its evidence if it is unchanged."""
        self._rolled_back = [each for each in self._rolled_back if each in stored]
        promoted = [each for each in stored if each.state == "promoted"]
        running = [each for each in stored if each.state == "running"]
        active = []
        canaries = {}
        for experiment in promoted + running:
            if experiment in self._rolled_back:
                continue
            try:
                active.append(self.store.resolved(experiment))
            except InputError as error:
                _log.warning("The experiment %s is ignored. %s", experiment.name, error)
                continue
            if experiment.canary and experiment.state == "running":
                canary = self._canaries.get(experiment.number)
                if canary is None or canary.objectives != experiment.objectives:
                    canary = Canary(experiment.objectives)
                canaries[experiment.number] = canary
        self._stored = {each.number: each for each in stored}
        self._active = active
        self._canaries = canaries
        self._models.keep_only({arm.model for each in active for arm in each.arms_in_use})

    def _roll_back(self, number: int, reason: str) -> None:
        """Stop an experiment here at once, and write that to the store in the background."""
        self._active = [each for each in self._active if each.number != number]
        self._canaries.pop(number, None)
        experiment = self._stored.get(number)
        if experiment and experiment not in self._rolled_back:
            self._rolled_back.append(experiment)
            _log.warning("The experiment %s was rolled back. %s", experiment.name, reason)
            arguments = [self._store_rollback, experiment, reason]
            threading.Thread(target=Context().run, args=arguments).start()

    def _store_rollback(self, experiment: Experiment, reason: str) -> None:
        try:
            self.store.roll_back(experiment, reason)
        except (StoreError, InputError) as error:
            _log.warning("%s A restart would try %s again.", error, experiment.name)


def _unit_of(caller: Caller, session: int) -> int:
    """Return what stays in one arm: the user, or else the conversation, or else the request."""
    trace = caller.own_trace
    request = trace.span_id if trace else 0
    return caller.user or session or request or random_id(64)


class _ArmModels:
    """Loads the local models that arms name, beside the usual ones, and releases them afterwards.

    A name of None stands for the usual model, which needs no loading here.
    """

    def __init__(self, models: ModelRegistry) -> None:
        self._models = models
        # True once it is warm, False for a pair that it lacks, or why it failed.
        self._outcomes: dict[_ModelKey, bool | str] = {}
        self._loading: dict[_ModelKey, asyncio.Task[bool]] = {}

    def is_warm(self, name: str | None, pair: Pair | None) -> bool:
        return not name or self._outcomes.get((name, pair)) is True

    def failure(self, name: str | None, pair: Pair | None) -> str | None:
        outcome = self._outcomes.get((name, pair)) if name else None
        return outcome if isinstance(outcome, str) else None

    def start_loading(self, name: str | None, pair: Pair | None) -> None:
        """Load a model in the background, unless that has been tried or is under way."""
        if not name:
            return
        key = (name, pair)
        if key not in self._outcomes and key not in self._loading:
            task = asyncio.create_task(self.load(name, pair), context=Context())
            self._loading[key] = task
            task.add_done_callback(lambda _: self._loading.pop(key))

    async def load(self, name: str | None, pair: Pair | None) -> bool:
        """Load a model unless that has been tried, and return whether it is ready."""
        if name and (name, pair) not in self._outcomes:
            try:
                self._outcomes[name, pair] = await self._warm(name, pair)
            except Exception as error:
                cause = str(explained(error))
                self._outcomes[name, pair] = cause
                _log.warning("An experiment's model is not used. %s", cause)
        return self.is_warm(name, pair)

    def keep_only(self, wanted: Set[str | None]) -> None:
        """Release every model that is not among these."""
        for name, pair in list(self._outcomes):
            if name not in wanted:
                del self._outcomes[name, pair]
                self._models.release(name)

    async def _warm(self, name: str, pair: Pair | None) -> bool:
        """Run a model once. Returns False if it does not translate this pair."""
        if pair is None:
            chat = await self._models.chat(name)
            async for _ in chat.reply([Message("user", "Hi")], Sampling(max_tokens=1)):
                pass
            return True
        offered = await asyncio.to_thread(self._models.translation_pairs, name)
        if offered is not None and pair not in offered:
            return False
        translator = await self._models.translator(*pair, name)
        await translator.translate([SourceSentence("1, 2.")], Urgency.REQUEST)
        return True


class Canary:
    """Decides after each request whether an experiment's treatment breaks one of its objectives."""

    def __init__(self, objectives: Sequence[str]) -> None:
        self.objectives = tuple(objectives)
        self._tests = [_SequentialTest(Objective.parse(text)) for text in objectives]

    def judge(self, record: Record) -> str | None:
        """Add a finished request of either arm, and return the reason to roll back, if any."""
        needed_evidence = len(self._tests) / FALSE_ALARMS
        for test in self._tests:
            test.note(record)
            if test.breaches[TREATMENT] >= MIN_BREACHES and test.evidence >= needed_evidence:
                return (
                    f"It broke '{test.objective.text}' in {test.breaches[TREATMENT]} of "
                    f"{test.counts[TREATMENT]} requests, and the control in "
                    f"{test.breaches[CONTROL]} of {test.counts[CONTROL]}."
                )
        return None


class _SequentialTest:
    """Tests whether the treatment breaks one objective more often than it may.

    It can be read after every request without the false alarms that looking so often invites.
    Evidence is the wealth of a bettor who wagers on a breach each time. If the treatment is good,
    the wealth passes 1/a with a chance of at most a, however long it runs (Ville's inequality).
    A share of the stake is held back for every later start, so that a treatment that turns bad
    after a good week is caught too.
    """

    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.counts = Counter[int]()  # by arm
        self.breaches = Counter[int]()
        allowed_rate = objective.allowed_percent / 100
        self._allowed_rate = min(max(allowed_rate, _LEAST_RATE), 1 - _LEAST_RATE)
        self._wealth = [0.0] * len(_BETS)
        self._recent_control_count = 0.0
        self._recent_control_breaches = 0.0

    @property
    def evidence(self) -> float:
        return sum(self._wealth) / len(_BETS)

    def note(self, record: Record) -> None:
        sample = self.objective.sample(record)
        if sample is None:
            return
        is_breach = self.objective.evaluate([sample]).missed
        self.counts[record.arm] += 1
        if is_breach:
            self.breaches[record.arm] += 1
        if record.arm == CONTROL:
            self._note_control(is_breach)
        else:
            self._settle_bets(is_breach)

    def _note_control(self, is_breach: bool) -> None:
        self._recent_control_count = self._recent_control_count * _CONTROL_DECAY + 1
        self._recent_control_breaches *= _CONTROL_DECAY
        if is_breach:
            self._recent_control_breaches += 1

    def _settle_bets(self, is_breach: bool) -> None:
        rate = self._tolerated_rate()
        count = self.counts[TREATMENT]
        stake = 1 / (count * (count + 1))  # over all requests, these add up to 1
        for index, bet in enumerate(_BETS):
            payoff = 1 + bet * (1 - rate) / rate if is_breach else 1 - bet
            self._wealth[index] = (self._wealth[index] + stake) * payoff

    def _tolerated_rate(self) -> float:
        """Return the objective's rate of breaches, or the control's upper bound if that is higher.

        Where the control breaks the objective too, the treatment is not to blame.
        """
        if not self._recent_control_count:
            return self._allowed_rate
        # Half a breach more, or the control's first lucky requests would convict the treatment.
        count = self._recent_control_count + 1
        share = (self._recent_control_breaches + 0.5) / count
        upper_bound = share + _Z_ONE_SIDED_95 * math.sqrt(share * (1 - share) / count)
        return min(max(self._allowed_rate, upper_bound), 1)
