"""Which voice speaks: the default one, one that a request names, or one for a language."""

import json
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from quickturn.models.lineup import checks
from quickturn.models.lineup.loader import ModelLoader, public_id, shared
from quickturn.models.synthesis.piper import Piper
from quickturn.models.synthesis.voice import Voice
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.settings import Settings
from quickturn.text.languages import spoken_code

VOICE_RETRY_S = 60  # a voice that could not be had is not sought again for every sentence

_log = logging.getLogger("quickturn")


class Voices:
    def __init__(self, settings: Settings, loader: ModelLoader, threads: int) -> None:
        self._loader, self._store, self._named = loader, loader.store, settings.voice
        self._languages = [spoken_code(tag) for tag in settings.languages]
        listed = self._store.first_listed("speech", self._languages)
        self._language = listed or next(iter(self._languages), "en")
        self._load = shared(lambda folder: load_voice(folder, threads))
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
        choice = await self._loader.choose("speech", named, language, self._load, checks.speech)
        speaker = self._store.speaker(choice.id)
        return choice.model.speaking_as(speaker) if speaker else choice.model


def load_voice(folder: Path, threads: int) -> Voice:
    """The Chinese ones are imported only if needed, as their dictionaries are large."""
    if (folder / "kokoro.json").is_file():
        from quickturn.models.synthesis.kokoro import Kokoro

        return Kokoro(folder, threads)
    if "pinyin" in json.loads((folder / "voice.json").read_bytes()).get("phoneme_type", "").lower():
        from quickturn.models.synthesis.piper_pinyin import PinyinPiper

        return PinyinPiper(folder, threads)
    return Piper(folder, threads)
