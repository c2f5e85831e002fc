"""An assistant's tools, opened once and shared by its conversations."""

import asyncio
import json
import logging
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from pydantic_core import to_json

from quickturn.conversation.assistant import Assistant
from quickturn.conversation.events import HungUp, PrefetchCount, Transferred
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.matching import cues_of
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.conversation.tools.tool import Call, Say, Tool
from quickturn.models.chat import ToolCall, Tools, ToolSpec
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import in_daemon_thread

MAX_OUTPUT_CHARACTERS = 4000
FAILED = "The tool failed."
TIMED_OUT = "The tool gave no answer in time. Whether it did anything is unknown."

_log = logging.getLogger("quickturn")


@dataclass(frozen=True)
class Outcome:
    output: str  # what the model is shown
    duration_ms: float
    failed: bool = False
    say: str | None = None  # the exact words to answer with: the tool's, or the apology
    ending: Transferred | HungUp | None = None


class Toolbox:
    def __init__(self, assistant: Assistant, models: ModelRegistry) -> None:
        self.assistant = assistant
        self.languages = (assistant.language,) if assistant.language else models.settings.languages
        self.language = next(iter(self.languages), None)
        self.apology = assistant.apology or phrases_for(self.language).apology
        self.threshold = assistant.threshold(models.settings)
        self.patience = assistant.patience or models.settings.patience
        self.tools: dict[str, Tool] = {}
        self.cues: dict[Tool, ExampleVectors] = {}
        self.prefetch_count = PrefetchCount()  # of all its conversations
        self._models = models
        self._durations_s: dict[str, float] = {}
        self._closers: list[Callable[[], None]] = []
        self._opening: Future[None] | None = None
        self._lock = threading.Lock()  # an engine is used from several event loops

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.tools.values() if not tool.keypad)

    @property
    def keypad(self) -> Tool | None:
        return next((tool for tool in self.tools.values() if tool.keypad), None)

    @property
    def phrases(self) -> list[str]:
        """Those that are worth synthesising ahead."""
        fixed = [phrase for tool in self.tools.values() for phrase in tool.phrases]
        return [self.apology, *fixed] if self.tools else []

    def own(self, theirs: Tools) -> list[Tool]:
        """A client's tool hides ours of the same name, and one that it requires hides them all."""
        names = {spec.name for spec in theirs.specs}
        if names and theirs.choice == "required":
            return []
        return [t for t in self.tools.values() if not t.keypad and t.name not in names]

    def usual_s(self, name: str) -> float:
        return self._durations_s.get(name, 0)

    async def open(self) -> None:
        """The first caller does the work. After a failure, the next one tries again."""
        with self._lock:
            first = self._opening is None
            opening = self._opening = self._opening or Future()
        if not first:
            return await asyncio.shield(asyncio.wrap_future(opening))
        try:
            await self._open()
        except BaseException as error:
            self._opening = None
            failure = error if isinstance(error, Exception) else InputError("Please try again.")
            opening.set_exception(failure)
            await in_daemon_thread(self.close)
            raise
        return opening.set_result(None)

    async def warm(self) -> None:
        """Without examples, only a model that calls tools can do without the embedding model."""
        if self.tools and not (await self._models.chat()).calls_tools:
            await self._models.embedder(self.language)

    async def run(self, request: ToolCall, call: Call) -> Outcome:
        """It never raises, and returns within the tool's limit."""
        started_s, tool = time.monotonic(), self.tools.get(request.name)

        def outcome(output: str, say: Say | None, *, failed: bool = False) -> Outcome:
            ms, output = (time.monotonic() - started_s) * 1000, output[:MAX_OUTPUT_CHARACTERS]
            return Outcome(output, ms, failed, say.text if say else None, say.then if say else None)

        if not (tool and tool.run):
            return outcome("There is no such tool.", Say(self.apology), failed=True)
        work = asyncio.create_task(_result(tool, request.arguments, call))
        try:
            # Unlike a timeout, this does not depend on the tool giving way when it is cancelled.
            await asyncio.wait([work], timeout=tool.limit_s)
        finally:
            finished = not work.cancel()
        took_s = time.monotonic() - started_s
        self._durations_s[tool.name] = (self._durations_s.get(tool.name, took_s) + took_s) / 2
        if not finished:
            _log.warning("The tool %s gave no answer in %g s.", tool.name, tool.limit_s)
            return outcome(TIMED_OUT, Say(self.apology), failed=True)
        if work.cancelled() or (result := work.result()) is None:
            return outcome(FAILED, Say(self.apology), failed=True)
        return outcome(result.text, result) if isinstance(result, Say) else outcome(result, None)

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    async def _open(self) -> None:
        meanings, tools = TextEmbeddings(self._models, self.language), []
        for source in self.assistant.sources:
            if isinstance(source, Tool):
                tools.append(source)
            else:
                opened = await source.open(meanings)
                self._closers.append(opened.close)
                tools += opened.tools
        Tools(tuple(tool.spec for tool in tools))  # refuses too many, and a name used twice
        self.cues = {t: await cues_of(t, meanings) for t in tools if t.declared}
        self.tools = {tool.name: tool for tool in tools}


async def _result(tool: Tool, arguments: str, call: Call) -> str | Say | None:
    assert tool.run
    try:
        result = await tool.run(json.loads(arguments or "{}"), call)
        if isinstance(result, str | Say):
            return result or "Nothing was found."
        if result is None:
            return "Nothing was found." if tool.read_only else "Done."
        return to_json(result, serialize_unknown=True).decode()
    except (Exception, SystemExit) as error:
        # The message is left out, because it may quote the caller or their data.
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename}:{place.lineno}"
        _log.warning("The tool %s raised %s at %s.", tool.name, type(error).__name__, where)
        return None
