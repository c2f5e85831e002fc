"""The experiments as they stand in a running engine: who gets which arm, and the canaries."""

import asyncio
import logging
import math
import threading
import time
from contextlib import suppress
from contextvars import Context

from quickturn.models.lineup.lineup import ModelRegistry
from quickturn.models.translation.translator import Pair
from quickturn.routing.experiments.book import Book
from quickturn.routing.experiments.canary import Canary
from quickturn.routing.experiments.experiment import Arm, Experiment
from quickturn.routing.experiments.loading import Loads
from quickturn.runtime.callers import Caller
from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.remotes import Task, covers
from quickturn.runtime.spans import random_id
from quickturn.runtime.telemetry.record import Record

POLL_S = 0.5
USUAL = Arm()

_log = logging.getLogger("quickturn")


class Enrolment:
    def __init__(self, models: ModelRegistry) -> None:
        self.book, self._loads = Book(models.settings), Loads(models)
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
