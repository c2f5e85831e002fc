"""Which recogniser listens: the one that the settings name, or the best for the languages."""

from collections.abc import Sequence
from pathlib import Path

from quickturn.models.lineup import checks
from quickturn.models.lineup.loader import ModelLoader, shared
from quickturn.models.recognition.recogniser import Recogniser
from quickturn.models.recognition.sherpa_files import sherpa_files
from quickturn.models.recognition.whisper import Whisper
from quickturn.runtime.settings import Settings
from quickturn.text.languages import spoken_code


class Recognisers:
    def __init__(self, settings: Settings, loader: ModelLoader, threads: int) -> None:
        self._settings, self._loader = settings, loader
        self._load = shared(lambda path: load_recogniser(path, threads))

    async def get(self, tags: Sequence[str], *, to_english: bool) -> Recogniser:
        usual = self._settings.languages
        if set(map(spoken_code, tags)) <= set(map(spoken_code, usual)):
            tags = usual  # the model that is warm will do
        recogniser = await self._choose(self._loader.store.deciding("recognition", tags))
        return await self._choose(None) if to_english and not recogniser.translates else recogniser

    async def _choose(self, languages: str | None) -> Recogniser:
        named, check = self._settings.asr, checks.recognition
        return (await self._loader.choose("recognition", named, languages, self._load, check)).model


def load_recogniser(path: Path, threads: int) -> Recogniser:
    if files := sherpa_files(path):
        from quickturn.models.recognition.sherpa import (
            Sherpa,  # it brings an ONNX Runtime of its own
        )

        return Sherpa(files, threads)
    return Whisper(path, threads)
