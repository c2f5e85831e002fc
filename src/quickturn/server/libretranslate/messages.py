"""LibreTranslate's request and reply, which quickturn's own endpoints use as well."""

from typing import Any, Literal

from quickturn.runtime.callers import is_private
from quickturn.server.requests import Schema
from quickturn.server.translation.requests import Context, Name, Texts
from quickturn.translation.messages import Options, Translation


class Languages(Schema):
    source: Name
    target: Name


class Order(Languages):
    """Everything but the text. The fields after `alternatives` are quickturn's."""

    format: Literal["text", "html"] = "text"
    alternatives: int = 0
    beam: int = 1
    glossary: Name | None = None
    context: Context = ""
    conversation: Name | None = None
    cache: bool = True
    private: bool = False

    def options(self, owner: str) -> Options:
        return Options(
            target=self.target,
            source=None if self._detects else self.source,
            format=self.format,
            beam=self.beam,
            alternatives=max(self.alternatives, 0),
            glossary=self.glossary,
            context=self.context,
            conversation=self.conversation,
            owner=owner,
            cache=self.cache,
            private=self.private or is_private(),
        )

    def reply(self, translation: Translation) -> dict[str, Any]:
        reply: dict[str, Any] = {"translatedText": translation.text}
        if self._detects:
            reply["detectedLanguage"] = detection(translation.source, translation.confidence or 0)
        if self.alternatives > 0:
            reply["alternatives"] = translation.alternatives
        return reply

    def full_reply(self, translation: Translation) -> dict[str, Any]:
        return self.reply(translation) | {
            "model": translation.model,
            "repaired": translation.repaired,
            "served_by": translation.served_by,
        }

    @property
    def _detects(self) -> bool:
        return self.source.lower() == "auto"


class TextOrder(Order):
    q: Texts


class FileFields(Languages):
    """The fields after `target` are quickturn's."""

    glossary: Name | None = None
    beam: int = 1
    output_format: Name | None = None
    encoding: Name | None = None
    private: bool = False

    def options(self, owner: str) -> Options:
        return Options(
            self.target,
            self.source,
            beam=self.beam,
            glossary=self.glossary,
            owner=owner,
            private=self.private or is_private(),
        )


def detection(language: str, confidence: float) -> dict[str, Any]:
    return {"confidence": round(confidence * 100.0, 1), "language": language}
