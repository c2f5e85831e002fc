"""The local models that experiments name: loaded beside the usual ones, and let go afterwards."""

import asyncio
import logging
from collections.abc import Set
from contextvars import Context

from quickturn.models.chat.model import Message, Sampling
from quickturn.models.lineup.lineup import ModelRegistry
from quickturn.models.translation.translator import Pair, SourceSentence
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import explained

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
