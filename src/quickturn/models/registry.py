"""The model registry: which model does each job, for each language.

A model is chosen, downloaded and loaded on first use. Ask the registry for it each time rather
than keeping it, so that the memory budget can unload it while it is idle. Only the budget keeps
a model between uses, so one that it drops is freed at once, and its next use loads it again.
"""

import asyncio
import gc
import logging
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import psutil

from quickturn.models import self_checks
from quickturn.models.batching import BatchedTranslator, SentenceBatcher
from quickturn.models.chat import ChatModel, Message, Tools
from quickturn.models.chat_translator import ChatTranslator
from quickturn.models.embedder import Embedder
from quickturn.models.external import ExternalVoice
from quickturn.models.external_choice import ExternalModels
from quickturn.models.onnx.providers import placement, use_provider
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
from quickturn.models.recogniser import NO_HINTS, Recogniser, language_code
from quickturn.models.samples import sample_speech
from quickturn.models.silero import Silero
from quickturn.models.store import ChosenModel, ModelJob, ModelStore, SelfCheck
from quickturn.models.store.catalog import openai_voices
from quickturn.models.store.families import load_recogniser, load_translation, load_voice
from quickturn.models.store.selection import Reach
from quickturn.models.translator import Pair, SourceSentence, Translator
from quickturn.models.turn_end import SmartTurn, TurnEndModel, shipped_models
from quickturn.models.verifying import VerifiedRecogniser
from quickturn.models.voice import Voice
from quickturn.runtime import machine
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.machine import usable_memory_bytes
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.settings import Settings
from quickturn.runtime.stopwatch import Timing
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.text.languages import base_code, spoken_code

if TYPE_CHECKING:
    from quickturn.models.remote import RemoteChat

DEFAULT_SHARE = 0.8
# Memory is checked again after a load, because a model grows in its first runs and others become
# idle. A check that finds the process too large stalls it for a collection, so the wait doubles.
RECHECK_S = 10.0
LONGEST_RECHECK_S = 160.0

T = TypeVar("T")
# Runs a model's self-check and returns its cost in time.
CheckFunction: TypeAlias = Callable[[T, SelfCheck, Scheduler], Awaitable[Timing]]
ModelKey: TypeAlias = tuple[ModelJob, str | None]  # with the model's name, or else its languages


class MemoryBudget:
    """Keeps models in memory, and drops the least recently used if the process grows too large."""

    def __init__(self, budget_mb: float | None) -> None:
        self.budget_mb = budget_mb or DEFAULT_SHARE * usable_memory_bytes() / 1e6
        self.unloads = 0
        self._kept: dict[int, tuple[float, object]] = {}  # with the time of its last use
        self._unloading = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def used_mb(self) -> float:
        """The whole process's resident memory. A model's file size says little about its own."""
        return float(psutil.Process().memory_info().rss / 1e6)

    def keep(self, model: object) -> None:
        """Keep a model in memory and mark it as just used."""
        self._kept[id(model)] = time.monotonic(), model

    def forget(self, model: object) -> None:
        """Stop keeping a model. It is freed when its last user has finished."""
        self._kept.pop(id(model), None)

    def make_room(self, needed_mb: float, *, spared: int = 0) -> bool:
        """Unload idle models, oldest first, until `needed_mb` fits. Return whether it does.

        The `spared` most recently used models stay in any case.
        """
        with self._unloading:
            if self._fits(needed_mb):
                return True
            _collect()
            used_s = {key: time_s for key, (time_s, _) in self._kept.copy().items()}
            oldest_first = sorted(used_s, key=lambda key: used_s[key])
            for key in oldest_first[: max(len(oldest_first) - spared, 0)]:
                if self._fits(needed_mb):
                    break
                self._unload_if_idle(key)
            return self._fits(needed_mb)

    def recheck_later(self, waited_s: float = 0) -> None:
        """Check the budget on a timer, until the process fits or only one model is left."""
        self._cancel_recheck()
        wait_s = min(2 * waited_s, LONGEST_RECHECK_S) if waited_s else RECHECK_S
        timer = threading.Timer(wait_s, self._recheck, [wait_s])
        timer.daemon = True
        self._timer = timer
        timer.start()

    def close(self) -> None:
        self._cancel_recheck()
        self._kept.clear()

    def _recheck(self, waited_s: float) -> None:
        if not self.make_room(0, spared=1) and len(self._kept) > 1:
            self.recheck_later(waited_s)

    def _cancel_recheck(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _fits(self, needed_mb: float) -> bool:
        return self.used_mb + needed_mb <= self.budget_mb

    def _unload_if_idle(self, key: int) -> None:
        """Drop our reference to a model, and take it back if something else still has one."""
        kept = self._kept.pop(key, None)
        if kept is None:
            return
        reference = weakref.ref(kept[1])
        del kept
        model = reference()
        if model is None:
            self.unloads += 1
            machine.trim_heap()
        else:
            self.keep(model)


def _collect() -> None:
    """Collect garbage, even among the objects that `serve` has frozen.

    A call that has ended may still refer to its models from a reference cycle.
    """
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    gc.collect()
    if frozen:
        gc.freeze()
    machine.trim_heap()


@dataclass(frozen=True)
class ModelStatus:
    """A chosen model, as the health endpoint and the commands show it."""

    job: ModelJob
    id: str
    fallback: str | None
    loaded: bool  # false while the memory budget has unloaded it
    provider: str


@dataclass
class RegisteredModel:
    """The model that was chosen for a job, whether or not it is in memory now."""

    id: str
    fallback: str | None
    model: Callable[[], Any]  # a weak reference, which gives None while it is unloaded
    path: Path | None = None  # a remote model has none


LARGE = "large"  # starts the key of a choice that may be a large model


class ModelLoader:
    """Has the store choose a model for each job, and loads it off the event loop."""

    def __init__(self, store: ModelStore, scheduler: Scheduler, budget: MemoryBudget) -> None:
        self.store = store
        self.scheduler = scheduler
        self._budget = budget
        self.loaded: dict[ModelKey, RegisteredModel] = {}
        self._loading = threading.Lock()

    async def choose(
        self,
        job: ModelJob,
        named: str | None,
        language: str | None,
        load: Callable[[Path], T],
        check: CheckFunction[T],
        reach: Reach = Reach.MODEST,
    ) -> ChosenModel[T]:
        """Return the named model or the best for the language, loading it if need be.

        The arguments are those of `ModelStore.choose`. Keep the model only while using it.
        """
        key = (job, named or (language if reach is Reach.MODEST else f"{LARGE} {language}"))
        if chosen := self._in_memory(key):
            return chosen
        loop = asyncio.get_running_loop()

        async def run_check(model: T, known: SelfCheck) -> Timing:
            return await check(model, known, self.scheduler)

        def check_on_loop(model: T, known: SelfCheck) -> Timing:
            return asyncio.run_coroutine_threadsafe(run_check(model, known), loop).result()

        def load_once() -> ChosenModel[T]:
            self.scheduler.lanes.confine_thread()  # a session's threads start from this one
            with self._loading:
                known = self._in_memory(key)
                return known or self._load(key, named, language, load, check_on_loop, reach)

        return await in_daemon_thread(load_once)

    def register(self, key: ModelKey, chosen: ChosenModel[T]) -> T:
        """List a model that was not loaded from files, and return it."""
        self.loaded.setdefault(key, RegisteredModel(chosen.id, None, lambda: chosen.model))
        return chosen.model

    def in_use(self) -> list[ModelStatus]:
        """Describe each chosen model once."""
        statuses = []
        for (job, _), registered in list(self.loaded.items()):
            is_loaded = registered.model() is not None
            name = public_id(registered.id)
            provider = placement(registered.path)
            statuses.append(ModelStatus(job, name, registered.fallback, is_loaded, provider))
        return list(dict.fromkeys(statuses))

    def release(self, named: str) -> None:
        """Forget the model that was asked for by this name."""
        for key, chosen in list(self.loaded.items()):
            if key[1] == named:
                self.loaded.pop(key, None)
                self._budget.forget(chosen.model())

    def close(self) -> None:
        for chosen in self.loaded.values():
            if close := getattr(chosen.model(), "close", None):
                close()
        self.loaded.clear()
        self._budget.close()

    def _in_memory(self, key: ModelKey) -> ChosenModel[Any] | None:
        registered = self.loaded.get(key)
        if registered is None:
            return None
        model = registered.model()
        if model is None:
            return None
        self._budget.keep(model)
        return ChosenModel(registered.id, model, registered.fallback)

    def _load(
        self,
        key: ModelKey,
        named: str | None,
        language: str | None,
        load: Callable[[Path], T],
        check: Callable[[T, SelfCheck], Timing],
        reach: Reach,
    ) -> ChosenModel[T]:
        paths: list[Path] = []

        def load_with_room(path: Path) -> T:
            paths.append(path)
            others = list(self.loaded.values())
            if not any(other.path == path and other.model() is not None for other in others):
                self._budget.make_room(_size_mb(path))
            return load(path)

        earlier = self.loaded.get(key)  # an unloaded model comes back without another selection
        name = earlier.id if earlier else named
        choice = self.store.choose(key[0], name, language, load_with_room, check, reach)
        fallback = earlier.fallback if earlier else choice.fallback
        self.loaded[key] = RegisteredModel(
            choice.id, fallback, weakref.ref(choice.model), paths[-1]
        )
        self._budget.keep(choice.model)
        self._budget.recheck_later()
        return ChosenModel(choice.id, choice.model, fallback)


def sharing_instances(load: Callable[[Path], T]) -> Callable[[Path], T]:
    """Wrap `load` so that a model chosen twice, as for two languages, is in memory once."""
    models: weakref.WeakValueDictionary[Path, T] = weakref.WeakValueDictionary()

    def load_shared(path: Path) -> T:
        model = models.get(path) or load(path)
        models[path] = model
        return model

    return load_shared


def public_id(model_id: str) -> str:
    """Return a model's id as clients see it: a model on disk shows only its file name."""
    return Path(model_id).name if Path(model_id).exists() else model_id


def _size_mb(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.glob("*")) if file.is_file()) / 1e6


_TranslatorGetter: TypeAlias = Callable[[], Awaitable[Translator]]

LARGE_RETRY_S = 600  # between a server's tries to download the large recogniser
OWN_VOICE = "own"  # stands in for the name of a voice that was given as an object
VOICE_RETRY_S = 60  # so that a voice that failed to download is not sought for every sentence

_log = logging.getLogger("quickturn")


@dataclass(frozen=True)
class InputModels:
    """The models that listen to a conversation."""

    recogniser: Recogniser
    voice_activity: Silero
    smart_turn: SmartTurn
    turn_models: tuple[TurnEndModel, ...]  # those that fit the recogniser, the user's own first

    def turn_model(self, language: str) -> TurnEndModel | None:
        """Return the first end-of-turn model that was trained on the language, if any."""
        return next((model for model in self.turn_models if language in model.languages), None)


class ModelRegistry:
    """All the models of one engine.

    A `named` argument is an experiment's model, which takes the place of the one in the settings.
    """

    def __init__(
        self, settings: Settings, scheduler: Scheduler, own: Mapping[str, object] | None = None
    ) -> None:
        """`own` has the user's objects that stand for the `asr` and `voice` settings."""
        use_provider(settings.provider, settings.cache)
        self.settings = settings
        self.scheduler = scheduler
        self.store = ModelStore(settings)
        self.budget = MemoryBudget(settings.memory_budget_mb)
        self.threads = scheduler.lanes.widest  # of one step
        self._language = base_code(settings.languages[0]) if settings.languages else None
        self._loader = ModelLoader(self.store, scheduler, self.budget)
        self._external = ExternalModels(settings, own or {})
        self._recognisers = _Recognisers(settings, self._loader, self.threads, self._external)
        self._voices = _Voices(settings, self._loader, self.threads, self._external)
        self._translators = _Translators(settings, self._loader, self.threads, self._choose_chat)
        self._experiment_translators: dict[str, _Translators] = {}

    # Listening

    async def recogniser(self, *languages: str, to_english: bool = False) -> Recogniser:
        """Return the recogniser for speech in any of `languages`, by default the settings'."""
        return await self._recognisers.quick(languages, to_english=to_english)

    async def live_recogniser(self, *languages: str) -> Recogniser:
        """Do as `recogniser`, with its words verified by a larger model if there is time."""
        return await self._recognisers.verified(languages)

    async def recording_recogniser(self, *languages: str, to_english: bool = False) -> Recogniser:
        """Return the best recogniser that this machine has the time for when nobody is talking."""
        return await self._recognisers.large(languages, to_english=to_english)

    async def voice_activity(self) -> Silero:
        """Return the voice activity detector."""
        return await self._choose("voice_activity", Silero, self_checks.voice_activity)

    async def input_models(self, *languages: str) -> InputModels:
        """Return all the models that listen to a conversation in any of `languages`."""
        if self._voices.is_named and not (languages or self.settings.languages):
            voice = await self.voice()
            languages = (voice.language,)
        load = partial(SmartTurn, threads=self.threads)
        smart_turn = await self._choose("turn_end", load, self_checks.turn_end)
        recogniser = await self.live_recogniser(*languages)
        turn_models = self._turn_models(recogniser, languages or self.settings.languages)
        return InputModels(recogniser, await self.voice_activity(), smart_turn, turn_models)

    # Speaking

    def voices(self) -> list[str]:
        """List the default voice, then the catalog's other voices that have been downloaded."""
        return self._voices.names()

    async def voice(self, name: str | None = None) -> Voice:
        """Return one of `voices()`. Any other name is refused, so a request cannot pick a file."""
        return await self._voices.get(name)

    async def voice_for(self, language: str) -> Voice | None:
        """Return the settings' voice if it speaks the language, else the catalog's, else None."""
        return await self._voices.for_language(language)

    async def voice_to_read(self, name: str | None, language: str | None) -> Voice:
        """Return the named voice, else that of the language, else the default one.

        One of OpenAI's names gets the best voice in the cache that stands for it.
        """
        if name in openai_voices():
            usual = await self.voice_to_read(None, language)
            return await self._voices.standing_for(name, usual, in_call=False)
        if name or not language:
            return await self.voice(name)
        if voice := await self.voice_for(language):
            return voice
        raise InputError(
            f"No voice for {language[:20]!r} is in the catalog or can be downloaded. Name one.",
            code="unsupported_language",
        )

    async def voice_to_reply(self, name: str | None, language: str | None) -> Voice:
        """Do as `voice_to_read` for a call, which takes the default if its language has no voice.

        One of OpenAI's names never gets a slower model than the call would have without it.
        """
        if name and name not in openai_voices():
            return await self.voice(name)
        spoken = await self.voice_for(language) if language else None
        usual = spoken or await self.voice()
        return await self._voices.standing_for(name, usual, in_call=True) if name else usual

    async def second_voice(
        self, voice: Voice, *languages: str, name: str | None = None
    ) -> Voice | None:
        """Return a voice for the script that `voice` cannot read: Chinese, or else not Chinese.

        There is one only if `languages` or the settings name a language in that script, and if
        the `name` that a request asked for is not that of one of our own voices.
        """
        if name and name not in openai_voices():
            return None
        for code in map(spoken_code, [*languages, *self.settings.languages]):
            if (code == "zh") != (voice.language == "zh"):
                second = await self.voice_for(code)
                if name and second:
                    return await self._voices.standing_for(name, second, in_call=True)
                return second
        return None

    # Chat and tools

    async def chat(self, named: str | None = None) -> ChatModel:
        """Return the chat model, which is remote if its name is a URL."""
        chosen = await self._choose_chat(named or self.settings.llm)
        return chosen.model

    async def warm_prompt(self, instructions: str, tools: Tools) -> None:
        """Have a local chat model read an assistant's instructions and tools before any call."""
        if not is_url(self.settings.llm):
            from quickturn.models.llama.model import LocalChat

            chat = await self.chat()
            if isinstance(chat, LocalChat):
                await chat.read_for_all(instructions, tools)

    def chat_id(self, named: str | None = None) -> str:
        """Return the chat model's id as clients see it, or "" until it has loaded."""
        registered = self._loader.loaded.get(("chat", named or self.settings.llm or self._language))
        return public_id(registered.id) if registered else ""

    async def embedder(self, language: str | None = None) -> Embedder:
        """Return the sentence embedder. English alone gets the smaller model."""
        codes = map(base_code, [language] if language else self.settings.languages)
        code = next((code for code in codes if code != "en"), "en")
        chosen = await self._loader.choose(
            "embedding", self.settings.embedder, code, Embedder, self_checks.embedding
        )
        return chosen.model

    # Translation

    async def translator(self, source: str, target: str, named: str | None = None) -> Translator:
        """Return the translator for one of `translation_pairs()`."""
        return await self._translators_of(named).get((source, target))

    def translation_pairs(self, named: str | None = None) -> set[Pair] | None:
        """Return the pairs that need no pivot language, or None if the model takes any pair."""
        return self._translators_of(named).pairs()

    def loaded_pairs(self) -> list[Pair]:
        """List the pairs that the settings' translator has loaded so far."""
        return list(self._translators.loaded)

    async def ocr(self) -> PpOcr:
        """Return the model that finds and reads text in images."""
        return await self._choose("ocr", partial(PpOcr, threads=self.threads), self_checks.ocr)

    # Life cycle

    def in_use(self) -> list[ModelStatus]:
        """Describe every model that has been chosen so far."""
        return self._loader.in_use()

    async def warm(self) -> None:
        """Load the models that the settings call for and run each once, as a first run is slow."""
        self._recognisers.waits_for_download = False
        if self.settings.only in (None, "talk"):
            await self._warm_conversation()
        if warms_translation(self.settings):
            await self._translators.warm()

    def release(self, named: str) -> None:
        """Forget an experiment's model. It is freed when its last reply ends."""
        if named not in (self.settings.llm, self.settings.translator):
            self._experiment_translators.pop(named, None)
            self._loader.release(named)

    def close(self) -> None:
        """Close and forget every model."""
        self._loader.close()
        self._translators.loaded.clear()
        self._experiment_translators.clear()

    async def _warm_conversation(self) -> None:
        if self.settings.upstream:  # the upstream model hears and speaks; we only time the turns
            await self.voice_activity()
            return
        chat = await self.chat()
        voice = await self.voice()
        input_models = await self.input_models()
        for tag in self.settings.languages:
            language_code(tag, input_models.recogniser)  # refuses a language that it lacks
        recogniser = input_models.recogniser
        await recogniser.hear(sample_speech(), NO_HINTS, self.scheduler, Urgency.REQUEST)
        await self_checks.turn_end(input_models.smart_turn, SelfCheck(), self.scheduler)
        for each in filter(None, [voice, await self.second_voice(voice)]):
            if isinstance(each, ExternalVoice):
                _ = [chunk async for chunk in each.speak("1, 2.", speed=1)]
            else:
                await self_checks.speech(each, SelfCheck(input="1, 2."), self.scheduler)
        self._voices.want_stand_ins(voice.language)
        opening = [Message("system", self.settings.instructions), Message("user", "")]
        await chat.prefill(opening, Urgency.AHEAD)

    async def _choose(self, job: ModelJob, load: Callable[[Path], T], check: CheckFunction[T]) -> T:
        chosen = await self._loader.choose(job, None, self._language, load, check)
        return chosen.model

    async def _choose_chat(self, named: str | None) -> ChosenModel[ChatModel]:
        if named and is_url(named):
            return await self._remote_chat(named)
        from quickturn.models.llama.library import library
        from quickturn.models.llama.model import LocalChat  # translation alone needs no jinja2

        library()  # a system that cannot run it is told so before any download
        load = partial(
            LocalChat,
            scheduler=self.scheduler,
            context_tokens=self.settings.context_tokens,
            speculation=self.settings.speculation,
            instructions=self.settings.instructions,
            threads=self.threads,
        )
        return await self._loader.choose("chat", named, self._language, load, self_checks.chat)

    async def _remote_chat(self, url: str) -> ChosenModel[ChatModel]:
        """Return the model at a URL. Its first use waits a while for its check."""
        loaded = self._loader.loaded
        is_new = ("chat", url) not in loaded
        if is_new:
            remote = self._new_remote_chat(url)
            self._loader.register(("chat", url), ChosenModel(await remote.find_model(), remote))
        registered = loaded["chat", url]
        chat = registered.model()
        checking = chat.check()
        if checking and is_new:
            await asyncio.wait([checking], timeout=self.settings.remote_patience_ms / 1000)
        registered.id = chat.model  # the first that it lists may have turned out unable to chat
        return ChosenModel(registered.id, chat)

    def _new_remote_chat(self, url: str) -> "RemoteChat":
        from quickturn.models.remote import RemoteChat  # httpx is slow to import

        settings = self.settings
        patience_s = settings.remote_patience_ms / 1000
        if is_url(settings.llm) and settings.llm != url:  # the settings are for another server
            return RemoteChat(url, None, patience_s=patience_s, masking=settings.mask_remote)
        key = settings.llm_api_key.get_secret_value() if settings.llm_api_key else None
        return RemoteChat(
            url,
            settings.llm_model,
            key,
            extra_body=settings.llm_extra_body,
            patience_s=patience_s,
            masking=settings.mask_remote,
        )

    @cached_property
    def _own_turn_model(self) -> TurnEndModel | None:
        return TurnEndModel.load(self.settings.turn_model) if self.settings.turn_model else None

    def _turn_models(self, recogniser: Recogniser, tags: Sequence[str]) -> tuple[TurnEndModel, ...]:
        """Return the end-of-turn models that fit the recogniser, the user's own first."""
        own = self._own_turn_model
        shipped = shipped_models(recogniser.fingerprint)
        if own and own.fingerprint == recogniser.fingerprint:
            return (own, *shipped)
        if own and (not tags or set(map(spoken_code, tags)) & set(own.languages)):
            raise InputError(
                f"{self.settings.turn_model} was trained for {own.recogniser}, and another "
                "recogniser is in use. Set asr to that one, or train it again."
            )
        return shipped

    def _translators_of(self, named: str | None) -> "_Translators":
        if not named or named == self.settings.translator:
            return self._translators
        if named not in self._experiment_translators:
            settings = self.settings.model_copy(update={"translator": named})
            translators = _Translators(settings, self._loader, self.threads, self._choose_chat)
            self._experiment_translators[named] = translators
        return self._experiment_translators[named]


class _Recognisers:
    """Picks the recognisers: a quick one that listens, and a large one where there is time."""

    def __init__(
        self, settings: Settings, loader: ModelLoader, threads: int, external: ExternalModels
    ) -> None:
        self._settings = settings
        self._loader = loader
        self._store = loader.store
        self._external = external
        self._load = sharing_instances(partial(load_recogniser, threads=threads))
        self._has_own = bool(settings.asr) or external.has_recogniser
        self.waits_for_download = True  # of the large one; a warm engine's requests never do
        self._download: threading.Thread | None = None
        self._next_download_s = 0.0
        self._downloading_for: set[str] = set()  # the choices to make again when it ends
        self._second_costs_s = weakref.WeakKeyDictionary[Recogniser, float]()

    async def quick(self, languages: Sequence[str], *, to_english: bool = False) -> Recogniser:
        named = self._settings.asr
        if self._external.has_recogniser:
            return self._loader.register(("recognition", named), await self._external.recogniser())
        chosen = await self._choose(named, self._decisive(languages))
        if to_english and not chosen.model.translates:
            chosen = await self._choose(named, None)
        if to_english and not (chosen.model.translates or named):  # as on a GPU, where turbo leads
            entries = self._store.entries("recognition")
            chosen = await self._choose(next(each.id for each in entries if not each.large), None)
        return chosen.model

    async def large(self, languages: Sequence[str], *, to_english: bool = False) -> Recogniser:
        named = self._settings.large_asr
        if named or not (self._has_own or to_english):
            large = await self._large(self._decisive(languages))
            knows = set(map(spoken_code, languages)) <= set(large.languages)
            if knows and (large.translates or not to_english):
                return large
        return await self.quick(languages, to_english=to_english)

    async def verified(self, languages: Sequence[str]) -> Recogniser:
        quick = await self.quick(languages)
        budget_s = self._settings.verify_ms / 1000
        if not (budget_s and self._may_verify_within(budget_s)):
            return quick
        large = await self.large(languages)
        # The two must share Whisper's tokens, which only those with a fingerprint do.
        shares_tokens = len(quick.languages) > 1 and len(large.languages) > 1
        if large is quick or not (shares_tokens and quick.fingerprint and large.fingerprint):
            return quick
        if large not in self._second_costs_s:
            check = partial(self_checks.recognition, large, SelfCheck(), self._loader.scheduler)
            self._second_costs_s[large] = min((await check()).wall_s, (await check()).wall_s)
        cost_s = self._second_costs_s[large]
        return VerifiedRecogniser(quick, large, second_costs_s=cost_s, budget_s=budget_s)

    def _may_verify_within(self, budget_s: float) -> bool:
        """Whether a large model is worth loading. The catalog's must be here, and quick enough."""
        if self._settings.large_asr or self._has_own:
            return bool(self._settings.large_asr)
        large = [entry.id for entry in self._store.entries("recognition") if entry.large]
        cached = filter(self._store.is_cached, large)
        return not all(self._store.is_slower(name, budget_s) for name in cached)

    async def _large(self, languages: str | None) -> Recogniser:
        if self._download and not self._download.is_alive():
            while self._downloading_for:
                self._loader.release(self._downloading_for.pop())
        reach = Reach.LARGE if self.waits_for_download else Reach.CACHED
        chosen = await self._choose(self._settings.large_asr, languages, reach)
        if chosen.fallback and reach is Reach.CACHED:
            is_running = self._download and self._download.is_alive()
            if not is_running and time.monotonic() >= self._next_download_s:
                self._download = self._store.retry_first_choices()
                self._next_download_s = time.monotonic() + LARGE_RETRY_S
            self._downloading_for.add(f"{LARGE} {languages}")
        return chosen.model

    async def _choose(
        self, named: str | None, languages: str | None, reach: Reach = Reach.MODEST
    ) -> ChosenModel[Recogniser]:
        check = self_checks.recognition
        return await self._loader.choose("recognition", named, languages, self._load, check, reach)

    def _decisive(self, languages: Sequence[str]) -> str | None:
        usual = self._settings.languages
        if set(map(spoken_code, languages)) <= set(map(spoken_code, usual)):
            languages = usual  # the model that is already warm will do
        return self._store.deciding_languages("recognition", languages)


class _Voices:
    """Picks the voice: the default one, one that a request names, or one for a language."""

    def __init__(
        self, settings: Settings, loader: ModelLoader, threads: int, external: ExternalModels
    ) -> None:
        self._loader = loader
        self._store = loader.store
        self._external = external
        # One of OpenAI's names chooses a speaker, in whichever language is spoken.
        self._openai_name = settings.voice if settings.voice in openai_voices() else None
        named = None if self._openai_name else settings.voice
        self._named = named or (OWN_VOICE if external.has_voice else None)
        self.is_named = bool(self._named)
        languages = [spoken_code(tag) for tag in settings.languages]
        listed = self._store.first_listed("speech", languages)
        self._language = listed or next(iter(languages), "en")
        self._load = sharing_instances(partial(load_voice, threads=threads))
        self._failed_s: dict[str, float] = {}  # when each language's voice last failed to load
        self._chosen_ids: dict[str, str] = {}  # the catalog's choice, by language
        self._named_language: str | None = None  # known once the settings' voice has loaded
        # Kept, so that a download which ends in mid-call does not change who speaks.
        self._stand_ins: dict[tuple[str, str, bool], str | None] = {}

    def names(self) -> list[str]:
        cached = self._store.cached("speech")
        entries = [entry for entry in self._store.entries("speech") if entry.id in cached]
        speakers = [f"{entry.id}:{speaker}" for entry in entries for speaker in entry.speakers]
        return list(dict.fromkeys([self._default_name(), *cached, *speakers]))

    async def get(self, name: str | None) -> Voice:
        if name in (self._default_name(), self._named):
            name = None
        if name and name not in self.names():
            # It may be a speaker of the default voice, which is listed only once downloaded.
            await self._choose(self._named, self._language)
            names = self.names()
            if name not in names:
                raise InputError(f"There is no voice {name!r}. There are: {', '.join(names)}.")
        return await self._choose(name or self._named, self._language)

    async def for_language(self, tag: str) -> Voice | None:
        language = spoken_code(tag)
        if self._named:
            default = await self.get(None)
            if default.language == language:
                return default
        if not self._store.first_listed("speech", [language]):
            return None
        failed_s = self._failed_s.get(language)
        if failed_s is not None and time.monotonic() < failed_s + VOICE_RETRY_S:
            return None
        try:
            return await self._choose(None, language)
        except ModelError as error:
            self._failed_s[language] = time.monotonic()
            _log.warning("There is no voice for '%s'. %s", language, error)
            return None

    async def standing_for(self, openai_name: str, usual: Voice, *, in_call: bool) -> Voice:
        """Return the cached voice that stands for one of OpenAI's, or else the `usual` one."""
        if isinstance(usual, ExternalVoice):
            return usual.speaking_as(openai_name)
        key = (openai_name, usual.language, in_call)
        if key not in self._stand_ins:
            names = self._candidates(openai_name, usual.language, in_call=in_call)
            self._stand_ins[key] = next(filter(self._store.is_cached, names), None)
        name = self._stand_ins[key]
        if name and self._store.is_cached(name):
            return await self._choose(name, usual.language)
        return usual

    def want_stand_ins(self, language: str) -> None:
        """Have the voices that OpenAI's names need in a call downloaded in the background."""
        for openai_name in openai_voices():
            names = self._candidates(openai_name, language, in_call=True)
            if names and not self._store.is_cached(names[0]):
                self._store.want_later(names[0])

    def _candidates(self, openai_name: str, language: str, *, in_call: bool) -> list[str]:
        """List the voices that may take the place of a language's, which must have been chosen."""
        named = self._named if language == self._named_language else None
        usual = named or self._chosen_ids[language]
        entries = {entry.id: entry for entry in self._store.entries("speech")}
        names = []
        for name in openai_voices()[openai_name]:
            entry = entries.get(name.partition(":")[0])
            if not (entry and entry.lists(language)):
                continue
            if named:  # it is never swapped, but it may leave its speaker open
                fits = entry.id == usual
            else:
                fits = not in_call or entry.size_mb <= entries[usual].size_mb
            if fits:
                names.append(name)
        return names

    def _default_name(self) -> str:
        if self._openai_name:
            return self._openai_name
        registered = self._loader.loaded.get(("speech", self._named or self._language))
        return public_id(registered.id) if registered else "default"

    async def _choose(self, named: str | None, language: str) -> Voice:
        if self._external.has_voice and named == self._named:
            voice = self._loader.register(("speech", named), await self._external.voice())
            self._named_language = voice.language
            return voice
        chosen = await self._loader.choose(
            "speech", named, language, self._load, self_checks.speech
        )
        if not named:
            self._chosen_ids[chosen.model.language] = chosen.id
        elif named == self._named:
            self._named_language = chosen.model.language
        if self._openai_name and not named:
            stand_ins = self._candidates(self._openai_name, chosen.model.language, in_call=True)
            if stand_ins:
                return await self._choose(stand_ins[0], language)
        speaker = self._store.speaker(chosen.id)
        return chosen.model.speaking_as(speaker) if speaker else chosen.model


class _Translators:
    """Picks the translator for each pair: a translation model, or else a chat model."""

    def __init__(
        self,
        settings: Settings,
        loader: ModelLoader,
        threads: int,
        choose_chat: Callable[[str | None], Awaitable[ChosenModel[ChatModel]]],
    ) -> None:
        self._settings = settings
        self._loader = loader
        self._choose_chat = choose_chat
        # Getters, because holding a translator itself would keep its model from being unloaded.
        self.loaded: dict[Pair, _TranslatorGetter] = {}
        self._chat_translators: WeakValueDictionary[Pair, Translator] = WeakValueDictionary()
        # One T5 model serves several pairs.
        self._load = sharing_instances(partial(_load_batcher, threads, loader.scheduler))

    async def get(self, pair: Pair) -> Translator:
        getter = self.loaded.get(pair) or await self._find(pair)
        translator = await getter()
        self.loaded[pair] = getter
        return translator

    def pairs(self) -> set[Pair] | None:
        return None if self._offered is None else set(self._offered)

    async def warm(self) -> None:
        """Load and run the starting pairs. A failure is logged, and raised only if all fail."""
        named = self._settings.translator
        if named and not is_chat_address(named):
            await in_daemon_thread(self._learn_pairs)
        failures = []
        for pairs in starting_pairs(named, self._settings.languages, self._loader.store):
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

    @cached_property
    def _offered(self) -> dict[Pair, str | None] | None:
        return offered_pairs(self._settings.translator, self._loader.store)

    def _learn_pairs(self) -> None:
        """Download the named model if only its files can tell which pairs it has."""
        named = self._settings.translator
        if named and self._offered is None:
            self._loader.store.path(named)
            self._offered = offered_pairs(named, self._loader.store)

    async def _find(self, pair: Pair) -> _TranslatorGetter:
        named = self._settings.translator
        is_chat = is_chat_address(named)
        if named and not is_chat:
            await in_daemon_thread(self._learn_pairs)
            takes_pair = self._offered is None or self._offered.get(pair) == named
            is_chat = takes_pair and self._loader.store.job(named) == "chat"
        if is_chat:
            chat_name = self._settings.llm if named == OWN_CHAT else named
            return partial(self._chat_translator, pair, chat_name)
        if self._offered is not None:
            if pair not in self._offered:
                raise InputError(describe_missing(pair, self._offered), code="unsupported_language")
            named = self._offered[pair]
        return await self._model_getter(pair, named)

    async def _chat_translator(self, pair: Pair, named: str | None) -> Translator:
        chat = await self._choose_chat(named)
        translator = self._chat_translators.get(pair)  # shared, so that its callers take turns
        if translator is None:
            translator = ChatTranslator(chat.model, public_id(chat.id), *pair)
            translator = self._chat_translators.setdefault(pair, translator)
        return translator

    async def _model_getter(self, pair: Pair, named: str | None) -> _TranslatorGetter:
        """Load the pair's translation model, and note any fallback that it took."""
        direction = ">".join(pair)
        check = partial(self_checks.translation, pair)
        choose = partial(self._loader.choose, "translation", named, direction, self._load, check)
        chosen = await choose()
        model = chosen.model.model
        model.check_pair(pair)
        if chosen.fallback:
            self._loader.store.retry_first_choices()
        if model.fallback and model.fallback not in (chosen.fallback or ""):
            reasons = " ".join(filter(None, [chosen.fallback, model.fallback]))
            self._loader.loaded["translation", named or direction].fallback = reasons
        name = public_id(chosen.id)

        async def get() -> Translator:
            batcher = (await choose()).model
            return BatchedTranslator(name, pair, batcher)

        return get


def _load_batcher(threads: int, scheduler: Scheduler, folder: Path) -> SentenceBatcher:
    return SentenceBatcher(load_translation(folder, threads), scheduler)
