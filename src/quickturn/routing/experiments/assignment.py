"""Experiments in a running engine."""

import asyncio
import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import suppress
from contextvars import Context

from quickturn.models.chat import Message, Sampling
from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import Pair, SourceSentence
from quickturn.routing.experiments.experiment import Arm, Experiment, ExperimentStore
from quickturn.runtime.callers import Caller
from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.remotes import Task, covers
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import random_id
from quickturn.runtime.tasks import explained
from quickturn.runtime.telemetry.objectives import Objective
from quickturn.runtime.telemetry.record import Outcome, Record

# was: Judges a canary after every request, without the false alarms that looking so often invites.
#
# For each objective, a request breaks its limit or does not. Evidence is the wealth of a bettor who
# wagers that the canary does so more often than it may. If it does not, the wealth passes 1/a with
# a chance of at most a, however long the canary runs (Ville's inequality). A share of the stake is
# held back for every later start, so that a canary that turns bad after a good week is caught too.


FALSE_ALARMS = 0.02
MIN_BREACHES = 3
_BETS = (0.03, 0.2, 0.8)  # how much of the way to "always" the canary's true rate may lie
_Z = 1.645
_MEMORY = 0.998  # the control's rate is that of its last 500 requests or so
_LEAST_RATE = 1e-4


class Watch:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        allowed = 1 - objective.rank / 100 if objective.column else objective.limit / 100
        self._allowed = min(max(allowed, _LEAST_RATE), 1 - _LEAST_RATE)
        self.counts, self.breaches = Counter[int](), Counter[int]()
        self._wealth = [0.0] * len(_BETS)
        self._control_weight = self._control_breaches = 0.0

    @property
    def evidence(self) -> float:
        return sum(self._wealth) / len(_BETS)

    def note(self, record: Record) -> None:
        if (broke := self._breaks(record)) is None:
            return
        self.counts[record.arm] += 1
        self.breaches[record.arm] += broke
        if not record.arm:
            self._control_weight = self._control_weight * _MEMORY + 1
            self._control_breaches = self._control_breaches * _MEMORY + broke
            return
        rate, stake = self._excused_rate(), 1 / (self.counts[1] * (self.counts[1] + 1))
        for index, bet in enumerate(_BETS):
            payoff = 1 + bet * (1 - rate) / rate if broke else 1 - bet
            self._wealth[index] = (self._wealth[index] + stake) * payoff

    def _breaks(self, record: Record) -> bool | None:
        objective = self.objective
        if record.api not in objective.apis or record.outcome is Outcome.REFUSED:
            return None
        if not objective.column:
            return record.outcome is Outcome.FAILED
        # One that was never answered took at least this long, which counts only if it is too long.
        over: bool = getattr(record, objective.column) > objective.limit
        return over if over or record.answered else None

    def _excused_rate(self) -> float:
        """Where the control breaks the objective too, the canary is not to blame."""
        if not self._control_weight:
            return self._allowed
        # Half a breach more, or the control's first lucky requests would convict the canary.
        weight = self._control_weight + 1
        share = (self._control_breaches + 0.5) / weight
        high = share + _Z * math.sqrt(share * (1 - share) / weight)
        return min(max(self._allowed, high), 1)


class Canary:
    def __init__(self, objectives: Sequence[str]) -> None:
        self._watches = [Watch(Objective.parse(text)) for text in objectives]

    def judge(self, record: Record) -> str | None:
        """Why it must be rolled back, if it must."""
        for watch in self._watches:
            watch.note(record)
            breaches, counts = watch.breaches, watch.counts
            if breaches[1] >= MIN_BREACHES and watch.evidence >= len(self._watches) / FALSE_ALARMS:
                return (
                    f"It broke '{watch.objective.text}' in {breaches[1]} of {counts[1]} requests, "
                    f"and the control in {breaches[0]} of {counts[0]}."
                )
        return None


_log = logging.getLogger("quickturn")


class Loads:
    def __init__(self, models: ModelRegistry) -> None:
        self._models = models
        # True once it is warm, False for a pair that it lacks, or why it failed.
        self._outcomes: dict[tuple[str, Pair | None], bool | str] = {}
        self._loading: dict[tuple[str, Pair | None], asyncio.Task[bool]] = {}

    def soon(self, named: str | None, pair: Pair | None) -> bool | str:
        """Starts to load it, and says how things stand."""
        if not named:
            return True
        if (key := (named, pair)) not in self._outcomes and key not in self._loading:
            self._loading[key] = task = asyncio.create_task(self.now(*key), context=Context())
            task.add_done_callback(lambda _: self._loading.pop(key))
        return self._outcomes.get(key, False)

    async def now(self, named: str | None, pair: Pair | None) -> bool:
        if not named:
            return True
        if (named, pair) not in self._outcomes:
            try:
                self._outcomes[named, pair] = await self._warm(named, pair)
            except Exception as error:
                self._outcomes[named, pair] = cause = str(explained(error))
                _log.warning("An experiment's model is not used. %s", cause)
        return self._outcomes.get((named, pair)) is True

    def keep(self, wanted: Set[str | None]) -> None:
        for key in [key for key in [*self._outcomes] if key[0] not in wanted]:
            del self._outcomes[key]
            self._models.release(key[0])

    async def _warm(self, named: str, pair: Pair | None) -> bool:
        if pair is None:
            chat = await self._models.chat(named)
            async for _ in chat.reply([Message("user", "Hi")], Sampling(max_tokens=1)):
                pass
            return True
        offered = await asyncio.to_thread(self._models.translation_pairs, named)
        if offered is not None and pair not in offered:
            return False
        translator = await self._models.translator(*pair, named)
        await translator.translate([SourceSentence("1, 2.")], Urgency.REQUEST)
        return True


POLL_S = 0.5
USUAL = Arm()


class ArmAssigner:
    def __init__(self, models: ModelRegistry) -> None:
        self.book, self._loads = ExperimentStore(models.settings), Loads(models)
        self._live: list[Experiment] = []  # with each model's name replaced by what to load
        self._stored: dict[int, Experiment] = {}
        self._canaries: dict[int, tuple[tuple[str, ...], Canary]] = {}
        self._condemned: list[Experiment] = []  # rolled back here, whether or not the file says so
        self._stamp: object = None
        self._poll_s = -math.inf
        self._reading = threading.Lock()

    async def arm(self, task: Task, pair: Pair | None, caller: Caller, session: int) -> Arm:
        """What the experiments change for this request. Its trace is told which arm it is in."""
        arm, place = await self._choose(task, pair, caller, session)
        if place and (trace := caller.own_trace):
            trace.arm = place
        return arm

    async def model_for(self, caller: Caller, session: int) -> str | None:
        return (await self._choose("chat", None, caller, session))[0].model

    def judge(self, record: Record) -> None:
        """For every record as it ends, so that the very next request is spared."""
        if (watched := self._canaries.get(record.experiment)) and (
            reason := watched[1].judge(record)
        ):
            self._roll_back(record.experiment, reason)

    async def apply(self) -> None:
        """Take up a change now, and load the chat models that it names."""
        await asyncio.to_thread(self._refresh)
        for each in self._live:
            if each.task == "chat":
                await asyncio.gather(*(self._loads.now(a.model, None) for a in each.arms_in_use))
                if each.state == "running":
                    self._is_ready(each, None)

    def _refresh(self) -> None:
        """It blocks, and reads the file only if that has changed."""
        with self._reading:
            if (stamp := self._file_stamp()) == self._stamp:
                return
            try:
                self._adopt(self.book.read())
            except StoreError as error:
                _log.warning("%s The experiments stay as they were.", error)
            self._stamp = stamp

    async def _choose(
        self, task: Task, pair: Pair | None, caller: Caller, session: int
    ) -> tuple[Arm, tuple[int, int] | None]:
        if time.monotonic() >= self._poll_s:
            if self._file_stamp() != self._stamp:
                await asyncio.to_thread(self._refresh)
            self._poll_s = time.monotonic() + POLL_S
        arm, place = USUAL, None
        for each in self._live:
            if each.task != task or not covers(each.pairs, pair):
                continue
            if each.state == "promoted":
                if await self._loads.now(each.treatment.model, pair):
                    arm = each.treatment.over(arm)
            elif caller.measured and self._is_ready(each, pair):
                trace = caller.own_trace
                side = each.arm_of(
                    caller.user or session or (trace and trace.span_id) or random_id(64)
                )
                arm, place = (each.control, each.treatment)[side].over(arm), (each.number, side)
        return arm, place

    def _is_ready(self, experiment: Experiment, pair: Pair | None) -> bool:
        """No user waits for a model to load, and no arm is blamed for that wait."""
        arms = experiment.control, experiment.treatment
        states = [self._loads.soon(arm.model, pair) for arm in arms]
        if failure := next((state for state in states if isinstance(state, str)), None):
            self._roll_back(experiment.number, f"A model did not load: {failure}")
        return all(state is True for state in states)

    def _file_stamp(self) -> object:
        with suppress(OSError):
            found = self.book.path.stat()
            return found.st_ino, found.st_mtime_ns, found.st_size
        return None

    def _adopt(self, stored: list[Experiment]) -> None:
        self._condemned = [each for each in self._condemned if each in stored]
        live, canaries = [], {}
        for each in sorted(stored, key=lambda each: each.state == "running"):
            if each.state not in ("running", "promoted") or each in self._condemned:
                continue
            try:
                live.append(self.book.resolved(each))
            except InputError as error:
                _log.warning("The experiment %s is ignored. %s", each.name, error)
                continue
            if each.canary and each.state == "running":
                kept = self._canaries.get(each.number)
                fresh = each.objectives, Canary(each.objectives)
                canaries[each.number] = kept if kept and kept[0] == each.objectives else fresh
        self._stored = {each.number: each for each in stored}
        self._live, self._canaries = live, canaries
        self._loads.keep({arm.model for each in live for arm in each.arms_in_use})

    def _roll_back(self, number: int, reason: str) -> None:
        self._live = [each for each in self._live if each.number != number]
        self._canaries.pop(number, None)
        if (experiment := self._stored.get(number)) and experiment not in self._condemned:
            self._condemned.append(experiment)
            _log.warning("The experiment %s was rolled back. %s", experiment.name, reason)
            threading.Thread(target=Context().run, args=[self._store, experiment, reason]).start()

    def _store(self, experiment: Experiment, reason: str) -> None:
        try:
            self.book.roll_back(experiment, reason)
        except (StoreError, InputError) as error:
            _log.warning("%s A restart would try %s again.", error, experiment.name)
