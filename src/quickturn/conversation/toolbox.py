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
from quickturn.conversation.call import Call
from quickturn.conversation.events import HungUp, PrefetchCount, Transferred
from quickturn.conversation.tools.embeddings import ExampleVectors, TextEmbeddings
from quickturn.conversation.tools.matching import embed_tool
from quickturn.conversation.tools.phrases import phrases_for
from quickturn.conversation.tools.readiness import load_parsers
from quickturn.conversation.tools.tool import NO_ANSWER, Ask, Say, Tool
from quickturn.models.chat import ToolCall, Tools
from quickturn.models.pairs import is_url
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import in_daemon_thread

MAX_OUTPUT_CHARACTERS = 4000
FAILED = "The tool failed."
TIMED_OUT = "The tool gave no answer in time. Whether it did anything is unknown."
NOTHING_FOUND = "Nothing was found."
NOT_DONE = "Nothing was done. The caller was told: {}"

_log = logging.getLogger("quickturn")


@dataclass(frozen=True)
class ToolResult:
    """How one run of a tool came out."""

    output: str  # what the model is shown
    duration_ms: float
    failed: bool = False
    say: str | None = None  # the exact words to answer with: the tool's, or the apology
    ending: Transferred | HungUp | None = None
    ask: Ask | None = None  # what the tool needs before it can do its work

    @property
    def succeeded(self) -> bool:
        return not (self.failed or self.ask)


class Toolbox:
    """Opens and runs an assistant's tools, and holds its language, patience and threshold."""

    def __init__(self, assistant: Assistant, models: ModelRegistry) -> None:
        self.assistant = assistant
        self.languages = (assistant.language,) if assistant.language else models.settings.languages
        self.language = self.languages[0] if self.languages else None
        self.apology = assistant.apology or phrases_for(self.language).apology
        self.fallback = assistant.fallback or phrases_for(self.language).fallback
        self.threshold = assistant.prefetch_threshold(models.settings)  # None: no prefetch
        self.patience = assistant.patience or models.settings.patience
        self.tools: dict[str, Tool] = {}
        self.vectors: dict[Tool, ExampleVectors] = {}  # of the declared tools
        self.prefetch_count = PrefetchCount()  # of all its conversations
        self._models = models
        self._usual_durations_s: dict[str, float] = {}
        self._closers: list[Callable[[], None]] = []
        self._opening: Future[None] | None = None
        self._lock = threading.Lock()  # an engine is used from several event loops

    @property
    def keypad(self) -> Tool | None:
        """The tool that takes keypad entries, if there is one."""
        return next((tool for tool in self.tools.values() if tool.keypad), None)

    @property
    def phrases(self) -> list[str]:
        """The fixed phrases that are worth synthesising ahead."""
        if not (self.tools or is_url(self._models.settings.voice)):  # which may fail
            return []
        phrases = [self.apology, self.fallback]
        for tool in self.tools.values():
            phrases += tool.phrases
        return phrases

    def available(self, client_tools: Tools) -> list[Tool]:
        """Return the assistant's tools that a reply may call, beside those of the client.

        A client's tool hides ours of the same name, and one that it requires hides them all.
        """
        hidden = {spec.name for spec in client_tools.specs}
        if hidden and client_tools.choice == "required":
            return []
        return [tool for tool in self.tools.values() if not tool.keypad and tool.name not in hidden]

    def usual_duration_s(self, name: str) -> float:
        """Return how long a tool has been taking, or 0 before its first run."""
        return self._usual_durations_s.get(name, 0)

    async def open(self) -> None:
        """Open the tools. The first caller does the work, and after a failure the next one."""
        with self._lock:
            is_first = self._opening is None
            opening = self._opening or Future()
            self._opening = opening
        if not is_first:
            await asyncio.shield(asyncio.wrap_future(opening))
            return
        try:
            await self._open()
        except BaseException as error:
            self._opening = None
            # Those who are waiting must not be cancelled along with this caller.
            failure = error if isinstance(error, Exception) else InputError("Please try again.")
            opening.set_exception(failure)
            await in_daemon_thread(self.close)
            raise
        opening.set_result(None)

    async def warm(self) -> None:
        """Load the embedding model, if there are tools to choose among and to check."""
        if self.tools:
            await self._models.embedder(self.language)

    async def run(self, request: ToolCall, call: Call) -> ToolResult:
        """Run a tool. This never raises, and returns within the tool's limit."""
        tool = self.tools.get(request.name)
        if not (tool and tool.run):
            return self._failure("There is no such tool.", duration_ms=0)
        started_s = time.monotonic()
        work = asyncio.create_task(_execute(tool, request.arguments, call))
        try:
            # Unlike a timeout, this does not depend on the tool giving way when it is cancelled.
            await asyncio.wait([work], timeout=tool.limit_s)
            timed_out = not work.done()
        finally:
            work.cancel()
        took_s = time.monotonic() - started_s
        usual_s = self._usual_durations_s.get(tool.name, took_s)
        self._usual_durations_s[tool.name] = (usual_s + took_s) / 2

        took_ms = took_s * 1000
        if timed_out:
            _log.warning("The tool %s gave no answer in %g s.", tool.name, tool.limit_s)
            return self._failure(TIMED_OUT, took_ms)
        output = None if work.cancelled() else work.result()
        if output is None:
            return self._failure(FAILED, took_ms)
        if output is NO_ANSWER:
            return ToolResult(NO_ANSWER.text, took_ms, say=self.fallback)
        if isinstance(output, Ask):
            return ToolResult(NOT_DONE.format(output.text), took_ms, say=output.text, ask=output)
        if isinstance(output, Say):
            shown = output.text[:MAX_OUTPUT_CHARACTERS]
            return ToolResult(shown, took_ms, say=output.text, ending=output.then)
        return ToolResult(output[:MAX_OUTPUT_CHARACTERS], took_ms)

    def close(self) -> None:
        """Close the tools' sources, such as MCP servers. It blocks."""
        while self._closers:
            close_source = self._closers.pop()
            close_source()

    async def _open(self) -> None:
        embeddings = TextEmbeddings(self._models, self.language)
        tools: list[Tool] = []
        for source in self.assistant.sources:
            if isinstance(source, Tool):
                tools.append(source)
            else:
                opened = await source.open(embeddings)
                self._closers.append(opened.close)
                tools += opened.tools
        Tools(tuple(tool.spec for tool in tools))  # refuses too many, and a name used twice
        declared = [tool for tool in tools if tool.is_declared]
        for tool in declared:
            await load_parsers(tool, embeddings)
        self.vectors = {tool: await embed_tool(tool, embeddings) for tool in declared}
        self.tools = {tool.name: tool for tool in tools}

    def _failure(self, output: str, duration_ms: float) -> ToolResult:
        return ToolResult(output, duration_ms, failed=True, say=self.apology)


async def _execute(tool: Tool, arguments: str, call: Call) -> str | Say | Ask | None:
    """Return a tool's result as text, a `Say` or an `Ask`, or None if it raised."""
    assert tool.run
    try:
        result = await tool.run(json.loads(arguments or "{}"), call)
        if isinstance(result, str | Say | Ask):
            return result or NOTHING_FOUND
        if result is None:
            return NOTHING_FOUND if tool.read_only else "Done."
        return to_json(result, serialize_unknown=True).decode()
    except (Exception, SystemExit) as error:
        # The message is left out, because it may quote the caller or their data.
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{frame.filename}:{frame.lineno}"
        _log.warning("The tool %s raised %s at %s.", tool.name, type(error).__name__, where)
        return None
