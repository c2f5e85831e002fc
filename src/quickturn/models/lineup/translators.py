"""The translator for each pair of languages: a translation model, or else a chat model."""

import logging
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from quickturn.models.chat.model import ChatModel
from quickturn.models.lineup import checks
from quickturn.models.lineup.loader import ModelLoader, public_id, shared
from quickturn.models.lineup.pairs import (
    OWN_CHAT,
    describe_missing,
    is_chat_address,
    offered_pairs,
    starting_pairs,
)
from quickturn.models.store import ChosenModel
from quickturn.models.translation.translator import Pair, SourceSentence, Translator
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import in_daemon_thread

if TYPE_CHECKING:
    from quickturn.models.translation.batching import SentenceBatcher

_log = logging.getLogger("quickturn")


class Translators:
    def __init__(
        self,
        settings: Settings,
        loader: ModelLoader,
        threads: int,
        chat: Callable[[str | None], Awaitable[ChosenModel[ChatModel]]],
    ) -> None:
        self._settings, self._loader, self._chat = settings, loader, chat
        # How each is had again. Holding the translator itself would keep its model from unloading.
        self.loaded: dict[Pair, Callable[[], Awaitable[Translator]]] = {}
        self._chatting: WeakValueDictionary[Pair, Translator] = WeakValueDictionary()
        self._load_batcher = shared(partial(_batcher, threads, loader.scheduler))  # T5 has several

    async def get(self, pair: Pair) -> Translator:
        load = self.loaded.get(pair) or await self._find(pair)
        translator = await load()
        self.loaded[pair] = load
        return translator

    def pairs(self) -> set[Pair] | None:
        return None if self._offered is None else set(self._offered)

    async def warm(self) -> None:
        """A pair that cannot be had is reported, and stops the start only if no other can."""
        settings, failures = self._settings, []
        if settings.translator and not is_chat_address(settings.translator):
            await in_daemon_thread(self._prepare)
        for pairs in starting_pairs(settings.translator, settings.languages, self._loader.store):
            for pair in pairs:
                try:
                    translator = await self.get(pair)
                except ModelError as error:
                    failures.append(error)
                else:
                    await translator.translate([SourceSentence("1, 2.")], Urgency.REQUEST)
            if self.loaded:
                for failure in failures:
                    _log.warning("%s", failure)
                return
        raise failures[0]

    def close(self) -> None:
        self.loaded.clear()

    @cached_property
    def _offered(self) -> dict[Pair, str | None] | None:
        return offered_pairs(self._settings.translator, self._loader.store)

    def _prepare(self) -> None:
        """What a repository translates is known only once it has been downloaded."""
        if (named := self._settings.translator) and self._offered is None:
            self._loader.store.path(named)
            self._offered = offered_pairs(named, self._loader.store)

    async def _find(self, pair: Pair) -> Callable[[], Awaitable[Translator]]:
        named = self._settings.translator
        chatting = is_chat_address(named)
        if named and not chatting:
            await in_daemon_thread(self._prepare)
            takes_pair = self._offered is None or self._offered.get(pair) == named
            chatting = takes_pair and self._loader.store.job(named) == "chat"
        if chatting:
            return partial(self._by_chat, pair, self._settings.llm if named == OWN_CHAT else named)
        if self._offered is not None:
            if pair not in self._offered:
                raise InputError(describe_missing(pair, self._offered), code="unsupported_language")
            named = self._offered[pair]
        return await self._by_model(pair, named)

    async def _by_chat(self, pair: Pair, named: str | None) -> Translator:
        from quickturn.models.translation.chat_translator import ChatTranslator

        chat = await self._chat(named)
        translator = self._chatting.get(pair)  # its callers take turns
        return translator or self._chatting.setdefault(
            pair, ChatTranslator(chat.model, public_id(chat.id), *pair)
        )

    async def _by_model(self, pair: Pair, named: str | None) -> Callable[[], Awaitable[Translator]]:
        from quickturn.models.translation.batching import BatchedTranslator

        loader, check, direction = self._loader, partial(checks.translation, pair), ">".join(pair)
        choose = partial(loader.choose, "translation", named, direction, self._load_batcher, check)
        choice = await choose()
        choice.model.model.check_pair(pair)
        if choice.fallback:
            loader.store.retry_first_choices()
        if (standby := choice.model.model.fallback) and standby not in (choice.fallback or ""):
            reasons = " ".join(filter(None, [choice.fallback, standby]))
            loader.loaded["translation", named or direction].fallback = reasons
        name = public_id(choice.id)

        async def load() -> Translator:
            return BatchedTranslator(name, pair, (await choose()).model)

        return load


def _batcher(threads: int, scheduler: Scheduler, folder: Path) -> "SentenceBatcher":
    from quickturn.models.translation.batching import SentenceBatcher
    from quickturn.models.translation.translation_load import load_translation

    return SentenceBatcher(load_translation(folder, threads), scheduler)
