"""The models that an engine uses. Each is chosen, loaded and run once on first use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

from quickturn.models.chat.model import ChatModel, Message
from quickturn.models.embedding.embedder import Embedder
from quickturn.models.graphs import providers
from quickturn.models.lineup import checks
from quickturn.models.lineup.budget import MemoryBudget
from quickturn.models.lineup.loader import (
    CheckFunction,
    ModelLoader,
    ModelStatus,
    RegisteredModel,
    public_id,
)
from quickturn.models.lineup.pairs import is_url, warms_translation
from quickturn.models.lineup.recognisers import Recognisers
from quickturn.models.lineup.translators import Translators
from quickturn.models.lineup.voices import Voices
from quickturn.models.ocr.ppocr import PpOcr
from quickturn.models.recognition.recogniser import Recogniser, language_code
from quickturn.models.recognition.silero import Silero
from quickturn.models.recognition.smart_turn import SmartTurn
from quickturn.models.recognition.turn_end import TurnEndModel, shipped_models
from quickturn.models.store import ChosenModel, ModelJob, ModelStore, SelfCheck
from quickturn.models.synthesis.voice import Voice
from quickturn.models.translation.translator import Pair, Translator
from quickturn.runtime.errors import InputError
from quickturn.runtime.machine import default_threads
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings
from quickturn.text.languages import base_code, spoken_code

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
        providers.use(settings.provider, settings.cache)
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
        return await self._model("voice_activity", None, Silero, checks.voice_activity)

    async def input_models(self, *languages: str) -> InputModels:
        if self.settings.voice and not (languages or self.settings.languages):
            languages = ((await self.voice()).language,)
        load = partial(SmartTurn, threads=self.threads)
        smart_turn = await self._model("turn_end", None, load, checks.turn_end)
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
        return await self._model("ocr", None, partial(PpOcr, threads=self.threads), checks.ocr)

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
        choice = await self._loader.choose("embedding", named, code, Embedder, checks.embedding)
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
        await checks.recognition(input_models.recogniser, SelfCheck(), self.scheduler)
        await checks.turn_end(input_models.smart_turn, SelfCheck(), self.scheduler)
        for each in filter(None, [voice, await self.second_voice(voice)]):
            await checks.speech(each, SelfCheck(input="1, 2."), self.scheduler)
        opening = [Message("system", self.settings.instructions), Message("user", "")]
        await chat.prefill(opening, Urgency.AHEAD)

    async def _chat(self, named: str | None) -> ChosenModel[ChatModel]:
        settings, loaded = self.settings, self._loader.loaded
        if not is_url(named):
            from quickturn.models.chat.local_chat import (
                LocalChat,  # translation alone needs no jinja2
            )

            load = partial(
                LocalChat,
                scheduler=self.scheduler,
                context_tokens=settings.context_tokens,
                speculation=settings.speculation,
                instructions=settings.instructions,
                threads=self.threads,
            )
            return await self._loader.choose("chat", named, self._language, load, checks.chat)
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
