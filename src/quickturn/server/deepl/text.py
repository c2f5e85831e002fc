"""`/v2/translate` and `/v2/usage`."""

from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from starlette.responses import Response

from quickturn.server.errors import FieldError
from quickturn.server.inputs import takes
from quickturn.server.requests import Schema, as_list
from quickturn.server.translation.requests import Call, Context, Name, Texts, json_response, route
from quickturn.text.languages import base_code
from quickturn.translation.messages import Options

_NO_LIMIT = 10**12  # what DeepL reports for an account that has none
_UNSUPPORTED = ("style_id", "custom_instructions", "translation_memory_id")

_Names = Annotated[
    tuple[Name, ...], Field(max_length=100, fail_fast=True), BeforeValidator(as_list)
]


class Order(Schema):
    """What a text and a document share."""

    target_lang: Name
    source_lang: Name | None = None
    context: Context = ""
    glossary_id: Name | None = None
    glossary_ids: _Names = ()
    tag_handling: Literal["html", "xml"] | None = None
    ignore_tags: _Names = ()
    split_sentences: Literal["0", "1", "nonewlines", 0, 1] = "1"
    formality: Literal["default", "more", "less", "prefer_more", "prefer_less"] = "default"

    def options(self, call: Call) -> Options:
        if field := next(filter(call.fields.get, _UNSUPPORTED), None):
            raise FieldError(field, f"'{field}' is not supported.")
        if self.formality in ("more", "less"):
            message = f"'formality' is not supported. Send prefer_{self.formality}, or none."
            raise FieldError("formality", message)
        glossaries = _split([self.glossary_id or "", *self.glossary_ids])
        if len(glossaries) > 1:
            raise FieldError("glossary_ids", "A request can name only one glossary.")
        return Options(
            target=self.target_lang,
            source=self.source_lang,
            format="html" if self.tag_handling else "text",
            ignore_tags=_split(self.ignore_tags),
            split_sentences=self.split_sentences not in ("0", 0),
            glossary=next(iter(glossaries), None),
            context=self.context,
            owner=call.owner,
        )


class _TextOrder(Order):
    text: Texts


def _split(values: Iterable[str]) -> tuple[str, ...]:
    """A form holds a list as one value with commas."""
    return tuple(part.strip() for part in ",".join(values).split(",") if part.strip())


@takes(_TextOrder)
async def _translate(call: Call) -> Response:
    order = call.parse(_TextOrder)
    translations = await call.service.translate(order.text, order.options(call))
    call.server.deepl_characters[call.owner] += sum(map(len, order.text))
    replies = [
        {
            "detected_source_language": base_code(translation.source).upper(),
            "text": translation.text,
            "billed_characters": len(text),
        }
        for text, translation in zip(order.text, translations, strict=True)
    ]
    return json_response({"translations": replies})


async def _usage(call: Call) -> Response:
    count = call.server.deepl_characters[call.owner]
    return json_response({"character_count": count, "character_limit": _NO_LIMIT})


# Older clients use either method for both.
routes = [
    route("/v2/translate", post=_translate, get=_translate),
    route("/v2/usage", get=_usage, post=_usage),
]
