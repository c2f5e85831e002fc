"""Opens the recogniser and the voice that are a URL, a class in a Python file, or an object."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from quickturn.models.external import ExternalRecogniser, ExternalVoice
from quickturn.models.pairs import is_external, is_url
from quickturn.models.store import ChosenModel
from quickturn.runtime.errors import InputError
from quickturn.runtime.python_files import run_python_file
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import SingleFlight, in_daemon_thread

if TYPE_CHECKING:
    from quickturn.models.remote import RemoteConnection


class ExternalModels:
    """An engine's external recogniser and voice, each opened on first use."""

    def __init__(self, settings: Settings, own: Mapping[str, object]) -> None:
        """`own` has the objects that stand for the `asr` and `voice` settings."""
        self.has_recogniser = "asr" in own or is_external(settings.asr)
        self.has_voice = "voice" in own or is_external(settings.voice)
        self._settings = settings
        self._own = own
        self._patience_s = settings.remote_patience_ms / 1000
        self._recogniser: ChosenModel[ExternalRecogniser] | None = None
        self._voice: ChosenModel[ExternalVoice] | None = None
        self._opening = SingleFlight[Any]()

    async def recogniser(self) -> ChosenModel[ExternalRecogniser]:
        if self._recogniser is None:
            self._recogniser = await self._opening.share("asr", self._open_recogniser)
        return self._recogniser

    async def voice(self) -> ChosenModel[ExternalVoice]:
        if self._voice is None:
            self._voice = await self._opening.share("voice", self._open_voice)
        return self._voice

    async def _open_recogniser(self) -> ChosenModel[ExternalRecogniser]:
        settings = self._settings
        if "asr" in self._own or not is_url(settings.asr):
            model = await self._own_model("asr", settings.asr)
            return ChosenModel(type(model).__name__, ExternalRecogniser(model))
        from quickturn.models.remote import speech  # httpx is slow to import

        server = _connection(settings.asr, settings.asr_api_key, "recognition server")
        name = await speech.find_model(server, settings.asr_model, "transcription")
        remote = speech.RemoteRecogniser(server, name, settings.asr_extra_body, self._patience_s)
        return ChosenModel(name, ExternalRecogniser(remote))

    async def _open_voice(self) -> ChosenModel[ExternalVoice]:
        settings = self._settings
        language = next(iter(settings.languages), "en")
        if "voice" in self._own or not is_url(settings.voice):
            model = await self._own_model("voice", settings.voice)
            return ChosenModel(type(model).__name__, ExternalVoice(model, language))
        from quickturn.models.remote import speech

        server = _connection(settings.voice, settings.voice_api_key, "speech server")
        name = await speech.find_model(server, settings.voice_model, "speech")
        remote = speech.RemoteVoice(server, name, settings.voice_extra_body, self._patience_s)
        remote.name = settings.voice_name
        return ChosenModel(name, ExternalVoice(remote, language))

    async def _own_model(self, setting: str, named: str | None) -> Any:
        if setting in self._own:
            return self._own[setting]
        return await in_daemon_thread(partial(_from_python_file, named or ""))


def _connection(url: str | None, key: SecretStr | None, kind: str) -> "RemoteConnection":
    from quickturn.models.remote import RemoteConnection

    return RemoteConnection(url or "", key.get_secret_value() if key else None, kind)


def _from_python_file(named: str) -> object:
    """Return the object that `file.py:name` names, or an instance if that is a class."""
    file, _, name = named.rpartition(":")
    value = run_python_file(Path(file), "model").get(name)
    if value is None:
        raise InputError(f"{file} does not define {name}.")
    return value() if isinstance(value, type) else value
