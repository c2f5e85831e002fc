"""The Python API. Each ability is a blocking method and an `a`-prefixed asynchronous one."""

import atexit
from importlib import import_module
from typing import Any, Self

from quickturn.conversation.assistant import Assistant
from quickturn.engine.files import Files
from quickturn.engine.hearing import Interpretation
from quickturn.engine.talking import Talk
from quickturn.models.pairs import warms_translation
from quickturn.runtime.settings import Settings


class Engine(Talk, Interpretation, Files):
    """Builds everything from settings. Each model loads on first use, or in `warm`."""

    def __init__(self, settings: Settings | None = None, **overrides: Any) -> None:
        """`assistant` may be an `Assistant` itself, as well as what the setting takes."""
        given = overrides.get("assistant")
        assistant = overrides.pop("assistant") if isinstance(given, Assistant) else None
        settings = Settings.load(**((settings.model_dump() if settings else {}) | overrides))
        if settings.assistant and not assistant:
            from quickturn.conversation.assistant_file import load_assistant

            assistant = load_assistant(settings.assistant)
        assistant, settings = (assistant or Assistant()).merged(settings)
        super().__init__(settings, assistant)
        # A model still running on the scheduler's thread would crash the interpreter's exit.
        atexit.register(self.close)

    def warm(self, *, connect: bool = True) -> None:
        """Download, build, load and run once every model that the settings call for."""
        self._loop.run(self.awarm(connect=connect))

    async def awarm(self, *, connect: bool = True) -> None:
        """With `connect`, this event loop also opens its connections to the remotes, unawaited."""
        if connect:
            self.routing.keep_alive()
        await self.models.warm()
        if self.settings.only in (None, "talk"):
            for module in (
                "conversation.conversation",
                "conversation.tools.router",
                "routing.chat",
            ):
                import_module(f"quickturn.{module}")  # or the first caller would wait for it
            toolbox = await self.toolbox()
            if not self.settings.upstream:
                await self.phrases.record(self._assistant.replying(self.settings), *toolbox.phrases)
                await toolbox.warm()
                await self.routing.experiments.apply()
        if warms_translation(self.settings):
            await self.translation.warm()
        if self.settings.only == "interpret":
            from quickturn.interpreting.interpreter import warm_interpreter

            await warm_interpreter(self.models, self.translation)

    def close(self) -> None:
        atexit.unregister(self.close)
        for toolbox in self._toolboxes.values():
            toolbox.close()
        self.routing.close()
        self._loop.close()
        self._scheduler.close()
        self.models.close()
        if "monitor" in vars(self):
            self.monitor.close()
        if self._jobs:
            self._jobs.close()
        if "translation" in vars(self):
            self.translation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
