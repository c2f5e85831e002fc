"""Which of a server's models to use for a job, when none is named.

OpenAI's list does not say what a model is for, so that is read from its name.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

RemoteJob: TypeAlias = Literal["chat", "transcription", "speech", "realtime"]

ANY_MODEL = "default"  # for a server that lists none, and so probably has one
OPENAI_HOST = "api.openai.com"
# Its list has no way to tell this one from those that take no whole turns.
OPENAI_TRANSCRIBER = "gpt-transcribe"

_NAMES: dict[RemoteJob, re.Pattern[str]] = {
    "transcription": re.compile(
        r"^(?!.*(diarize|realtime|live))(?=.*(transcri|whisper|asr|stt|parakeet|sensevoice))"
    ),
    "speech": re.compile(r"tts|kokoro|piper|orpheus|cosyvoice"),
    "realtime": re.compile(r"^(?!.*(whisper|transcri|translat))(?=.*realtime)"),
}
_OTHER_JOBS = re.compile(r"embed|rerank|minilm|\bbge\b|moderation|dall-e|image|audio")
_SINGLE_LANGUAGE = re.compile(r"whisper|gpt-4o")


@dataclass(frozen=True)
class ModelCard:
    """One entry of a server's `/models`."""

    id: str
    owner: str
    created: float
    is_retiring: bool


def read_cards(listing: Any) -> list[ModelCard]:
    """Read the JSON of `/models`. Another shape raises `LookupError` or `TypeError`."""
    cards = []
    for card in listing["data"]:
        name = str(card["id"])
        created = card.get("created")
        created = created if isinstance(created, int | float) else 0
        is_retiring = bool(card.get("shutdown_date"))
        cards.append(ModelCard(name, str(card.get("owned_by")), created, is_retiring))
    return cards


def ranked(cards: Sequence[ModelCard], job: RemoteJob) -> list[str]:
    """Return the models' ids with the likeliest for a job first, and retiring ones after the rest.

    Among equals, chat keeps the server's order and the other jobs take the newest.
    """

    def rank(card: ModelCard) -> tuple[bool, bool, float]:
        name = card.id.lower()
        if job == "chat":
            is_other = any(each.search(name) for each in (_OTHER_JOBS, *_NAMES.values()))
            return is_other, card.is_retiring, 0
        return not _NAMES[job].search(name), card.is_retiring, -card.created

    return [card.id for card in sorted(cards, key=rank)]


def language_fields(model: str, codes: Sequence[str]) -> dict[str, Any]:
    """Return the field that tells a transcription model the languages of its audio.

    OpenAI's newer models take `languages`. The others, and other makers', take one `language`.
    """
    if model.startswith("gpt-") and not _SINGLE_LANGUAGE.search(model):
        return {"languages": list(codes)} if codes else {}
    return {"language": codes[0]} if len(codes) == 1 else {}


def realtime_transcription(model: str | None, language: str | None) -> dict[str, Any]:
    """Return the `transcription` of a Realtime session."""
    model = model or OPENAI_TRANSCRIBER
    return {"model": model, **language_fields(model, [language] if language else [])}
