"""The model registry."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from quickturn.models import self_checks
from quickturn.models.chat import ChatModel, Message
from quickturn.models.embedder import Embedder
from quickturn.models.loader import (
    CheckFunction,
    MemoryBudget,
    ModelLoader,
    ModelStatus,
    RegisteredModel,
    public_id,
    sharing_instances,
)
from quickturn.models.onnx import session
from quickturn.models.pairs import (
    OWN_CHAT,
    describe_missing,
    is_chat_address,
    is_url,
    offered_pairs,
    starting_pairs,
    warms_translation,
)
from quickturn.models.ppocr import PpOcr
from quickturn.models.recogniser import Recogniser, language_code
from quickturn.models.silero import Silero
from quickturn.models.store import ChosenModel, ModelJob, ModelStore, SelfCheck
from quickturn.models.store.families import load_recogniser, load_voice
from quickturn.models.translator import Pair, SourceSentence, Translator
from quickturn.models.turn_end import SmartTurn, TurnEndModel, shipped_models
from quickturn.models.voice import Voice
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.machine import default_threads
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import base_code, spoken_code

if TYPE_CHECKING:
    from quickturn.models.batching import SentenceBatcher


class Recognisers:
    def __init__(self, settings: Settings, loader: ModelLoader, threads: int) -> None:
        self._settings, self._loader = settings, loader
        self._load = sharing_instances(lambda path: load_recogniser(path, threads))

    async def get(self, tags: Sequence[str], *, to_english: bool) -> Recogniser:
        usual = self._settings.languages
        if set(map(spoken_code, tags)) <= set(map(spoken_code, usual)):
            tags = usual  # the model that is warm will do
        recogniser = await self._choose(self._loader.store.deciding("recognition", tags))
        return await self._choose(None) if to_english and not recogniser.translates else recogniser

    async def _choose(self, languages: str | None) -> Recogniser:
        named, check = self._settings.asr, self_checks.recognition
        return (await self._loader.choose("recognition", named, languages, self._load, check)).model


VOICE_RETRY_S = 60  # a voice that could not be had is not sought again for every sentence

_log = logging.getLogger("quickturn")


class Voices:
    def __init__(self, settings: Settings, loader: ModelLoader, threads: int) -> None:
        self._loader, self._store, self._named = loader, loader.store, settings.voice
        self._languages = [spoken_code(tag) for tag in settings.languages]
        listed = self._store.first_listed("speech", self._languages)
        self._language = listed or next(iter(self._languages), "en")
        self._load = sharing_instances(lambda folder: load_voice(folder, threads))
        self._failed_s: dict[str, float] = {}

    async def get(self, name: str | None) -> Voice:
        if name in (self._default_name(), self._named):
            name = None
        if name and name not in self.names():
            await self._choose(self._named, self._language)  # its first use pulls its speakers
            if name not in (names := self.names()):
                raise InputError(f"There is no voice {name!r}. There are: {', '.join(names)}.")
        return await self._choose(name or self._named, self._language)

    async def for_language(self, tag: str) -> Voice | None:
        language = spoken_code(tag)
        if self._named and (named := await self.get(None)).language == language:
            return named
        if not self._store.first_listed("speech", [language]):
            return None
        if time.monotonic() < self._failed_s.get(language, -VOICE_RETRY_S) + VOICE_RETRY_S:
            return None
        try:
            return await self._choose(None, language)
        except ModelError as error:
            self._failed_s[language] = time.monotonic()
            _log.warning("There is no voice for '%s'. %s", language, error)
            return None

    async def second(self, voice: Voice, tags: Sequence[str]) -> Voice | None:
        codes = [*map(spoken_code, tags), *self._languages]
        other = next((code for code in codes if (code == "zh") != (voice.language == "zh")), None)
        return await self.for_language(other) if other else None

    def names(self) -> list[str]:
        cached = self._store.cached("speech")
        entries = [entry for entry in self._store.entries("speech") if entry.id in cached]
        speakers = [f"{entry.id}:{speaker}" for entry in entries for speaker in entry.speakers]
        return list(dict.fromkeys([self._default_name(), *cached, *speakers]))

    def _default_name(self) -> str:
        chosen = self._loader.loaded.get(("speech", self._named or self._language))
        return public_id(chosen.id) if chosen else "default"

    async def _choose(self, named: str | None, language: str) -> Voice:
        choice = await self._loader.choose(
            "speech", named, language, self._load, self_checks.speech
        )
        speaker = self._store.speaker(choice.id)
        return choice.model.speaking_as(speaker) if speaker else choice.model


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
        self._load_batcher = sharing_instances(
            partial(_batcher, threads, loader.scheduler)
        )  # T5 has several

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
        from quickturn.models.chat_translator import ChatTranslator

        chat = await self._chat(named)
        translator = self._chatting.get(pair)  # its callers take turns
        return translator or self._chatting.setdefault(
            pair, ChatTranslator(chat.model, public_id(chat.id), *pair)
        )

    async def _by_model(self, pair: Pair, named: str | None) -> Callable[[], Awaitable[Translator]]:
        from quickturn.models.batching import BatchedTranslator

        loader, check, direction = (
            self._loader,
            partial(self_checks.translation, pair),
            ">".join(pair),
        )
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
    from quickturn.models.batching import SentenceBatcher
    from quickturn.models.store.families import load_translation

    return SentenceBatcher(load_translation(folder, threads), scheduler)


T = TypeVar("T")


@dataclass(frozen=True)
class InputModels:
    """The models that listen to a conversation."""

    recogniser: Recogniser
    voice_activity: Silero
    smart_turn: SmartTurn
    turn_models: tuple[TurnEndModel, ...]  # those that fit the recogniser, the user's own first

    def turn_model(self, language: str) -> TurnEndModel | None:
        return next((model for model in self.turn_models if language in model.languages), None)


class ModelRegistry:
    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self.settings, self.scheduler = settings, scheduler
        session.use_provider(settings.provider, settings.cache)
        self.store = ModelStore(settings)
        self.budget = MemoryBudget(settings.memory_budget_mb)
        self.threads = settings.threads or default_threads()
        self._language = next(map(base_code, settings.languages), None)
        self._loader = ModelLoader(self.store, scheduler, self.budget)
        self._recognisers = Recognisers(settings, self._loader, self.threads)
        self._voices = Voices(settings, self._loader, self.threads)
        self._translators = Translators(settings, self._loader, self.threads, self._chat)
        self._others: dict[str, Translators] = {}

    async def recogniser(self, *languages: str, to_english: bool = False) -> Recogniser:
        """The model for speech in any of `languages`, which default to those of the settings."""
        return await self._recognisers.get(languages, to_english=to_english)

    async def voice_activity(self) -> Silero:
        return await self._model("voice_activity", None, Silero, self_checks.voice_activity)

    async def input_models(self, *languages: str) -> InputModels:
        if self.settings.voice and not (languages or self.settings.languages):
            languages = ((await self.voice()).language,)
        load = partial(SmartTurn, threads=self.threads)
        smart_turn = await self._model("turn_end", None, load, self_checks.turn_end)
        recogniser = await self.recogniser(*languages)
        turn_models = self._turn_models(recogniser, languages or self.settings.languages)
        return InputModels(recogniser, await self.voice_activity(), smart_turn, turn_models)

    async def voice(self, name: str | None = None) -> Voice:
        """`name` is one of `voices`, so that a request can never pick a file or a download."""
        return await self._voices.get(name)

    async def voice_to_read(self, name: str | None, language: str | None) -> Voice:
        """The named voice, else that of the language, else the default one."""
        if name or not language:
            return await self.voice(name)
        if voice := await self.voice_for(language):
            return voice
        raise InputError(
            f"No voice for {language[:20]!r} is in the catalog or can be downloaded. Name one.",
            code="unsupported_language",
        )

    async def second_voice(self, voice: Voice, *languages: str) -> Voice | None:
        """For the script that `voice` cannot read, if these languages or the settings' have it."""
        return await self._voices.second(voice, languages)

    async def voice_for(self, language: str) -> Voice | None:
        """The settings' voice if it speaks the language, else the catalog's, else None."""
        return await self._voices.for_language(language)

    async def ocr(self) -> PpOcr:
        return await self._model("ocr", None, partial(PpOcr, threads=self.threads), self_checks.ocr)

    async def chat(self, named: str | None = None) -> ChatModel:
        """`named` is an experiment's model, in place of the settings' own."""
        return (await self._chat(named or self.settings.llm)).model

    def chat_id(self, named: str | None = None) -> str:
        """Empty until it has loaded."""
        choice = self._loader.loaded.get(("chat", named or self.settings.llm or self._language))
        return public_id(choice.id) if choice else ""

    def release(self, named: str) -> None:
        """Forget an experiment's model. It is freed when its last reply ends."""
        if named not in (self.settings.llm, self.settings.translator):
            self._others.pop(named, None)
            self._loader.release(named)

    async def embedder(self, language: str | None = None) -> Embedder:
        """Only tools need one. English gets the smaller model, unless other languages are set."""
        codes = map(base_code, [language] if language else self.settings.languages)
        code = next((code for code in codes if code != "en"), "en")
        named = self.settings.embedder
        choice = await self._loader.choose(
            "embedding", named, code, Embedder, self_checks.embedding
        )
        return choice.model

    async def translator(self, source: str, target: str, named: str | None = None) -> Translator:
        """The model for one of `translation_pairs`."""
        return await self._translators_of(named).get((source, target))

    def translation_pairs(self, named: str | None = None) -> set[Pair] | None:
        """The pairs that need no pivot, or None for any pair."""
        return self._translators_of(named).pairs()

    def loaded_pairs(self) -> list[Pair]:
        return list(self._translators.loaded)

    def voices(self) -> list[str]:
        """The default voice, then the catalog's other voices that have been pulled."""
        return self._voices.names()

    def in_use(self) -> list[ModelStatus]:
        return self._loader.in_use()

    async def warm(self) -> None:
        """The first run of a model is slow, and no user should be the one to wait for it."""
        if self.settings.only in (None, "talk"):
            await self._warm_conversation()
        if warms_translation(self.settings):
            await self._translators.warm()

    def close(self) -> None:
        self._loader.close()
        self._translators.close()
        self._others.clear()

    @cached_property
    def _own_turn_model(self) -> TurnEndModel | None:
        return TurnEndModel.load(self.settings.turn_model) if self.settings.turn_model else None

    def _turn_models(self, recogniser: Recogniser, tags: Sequence[str]) -> tuple[TurnEndModel, ...]:
        own, shipped = self._own_turn_model, shipped_models(recogniser.fingerprint)
        if own and own.fingerprint == recogniser.fingerprint:
            return (own, *shipped)
        if own and (not tags or set(map(spoken_code, tags)) & set(own.languages)):
            raise InputError(
                f"{self.settings.turn_model} was trained for {own.recogniser}, and another "
                "recogniser is in use. Set asr to that one, or train it again."
            )
        return shipped

    def _translators_of(self, named: str | None) -> Translators:
        if not named or named == self.settings.translator:
            return self._translators
        if named not in self._others:
            settings = self.settings.model_copy(update={"translator": named})
            self._others[named] = Translators(settings, self._loader, self.threads, self._chat)
        return self._others[named]

    async def _warm_conversation(self) -> None:
        if self.settings.upstream:  # which hears and speaks; we only time the turns
            await self.voice_activity()
            return
        chat, voice, input_models = await self.chat(), await self.voice(), await self.input_models()
        for tag in self.settings.languages:
            language_code(tag, input_models.recogniser)
        await self_checks.recognition(input_models.recogniser, SelfCheck(), self.scheduler)
        await self_checks.turn_end(input_models.smart_turn, SelfCheck(), self.scheduler)
        for each in filter(None, [voice, await self.second_voice(voice)]):
            await self_checks.speech(each, SelfCheck(input="1, 2."), self.scheduler)
        opening = [Message("system", self.settings.instructions), Message("user", "")]
        await chat.prefill(opening, Urgency.AHEAD)

    async def _chat(self, named: str | None) -> ChosenModel[ChatModel]:
        settings, loaded = self.settings, self._loader.loaded
        if not is_url(named):
            from quickturn.models.llama.model import LocalChat

            load = partial(
                LocalChat,
                scheduler=self.scheduler,
                context_tokens=settings.context_tokens,
                speculation=settings.speculation,
                instructions=settings.instructions,
                threads=self.threads,
            )
            return await self._loader.choose("chat", named, self._language, load, self_checks.chat)
        if ("chat", named) not in loaded:
            from quickturn.models.remote import RemoteChat  # httpx is slow to import

            model, key = settings.llm_model, settings.llm_api_key
            if is_url(settings.llm) and settings.llm != named:  # they are the other server's
                model, key = None, None
            remote = RemoteChat(str(named), model, key.get_secret_value() if key else None)
            loaded["chat", named] = RegisteredModel(await remote.find_model(), None, lambda: remote)
        return ChosenModel(loaded["chat", named].id, loaded["chat", named].model())

    async def _model(
        self, job: ModelJob, named: str | None, load: Callable[[Path], T], check: CheckFunction[T]
    ) -> T:
        return (await self._loader.choose(job, named, self._language, load, check)).model
