"""`/translate`, `/detect` and `/suggest`."""

from pydantic import Field
from starlette.responses import Response

from quickturn.server import limits
from quickturn.server.inputs import takes
from quickturn.server.libretranslate.messages import Languages, TextOrder, detection
from quickturn.server.requests import Schema
from quickturn.server.responses import cacheable
from quickturn.server.translation.requests import (
    Call,
    Context,
    Name,
    Texts,
    blocking,
    json_response,
    route,
)


class _CacheableOrder(TextOrder):
    max_age: int = Field(default=0, ge=0, le=limits.CACHE_SECONDS)


class _Detect(Schema):
    q: Texts
    context: Context = ""
    conversation: Name | None = None


class _Suggestion(Languages):
    q: str
    s: str


@takes(TextOrder)
async def _translate(call: Call) -> Response:
    return await _translated(call, call.parse(TextOrder))


@takes(_CacheableOrder, headers=["If-None-Match"])
async def _translate_for_caches(call: Call) -> Response:
    order = call.parse(_CacheableOrder)
    response = await _translated(call, order)
    if order.conversation or not order.cache:
        response.headers["Cache-Control"] = "no-store"
        return response
    return cacheable(response, call.request.headers, order.max_age, keyed=bool(call.owner))


async def _translated(call: Call, order: TextOrder) -> Response:
    translations = await call.service.translate(order.q, order.options(call.owner))
    replies = [order.reply(translation) for translation in translations]
    if isinstance(call.fields["q"], str):
        return json_response(replies[0])
    return json_response({name: [reply[name] for reply in replies] for name in replies[0]})


@takes(_Detect)
async def _detect(call: Call) -> Response:
    asked = call.parse(_Detect)
    found = await call.service.detect(
        "\n".join(asked.q), context=asked.context, conversation=asked.conversation, owner=call.owner
    )
    return json_response([detection(guess.language, guess.confidence) for guess in found])


@takes(_Suggestion)
@blocking
def _suggest(call: Call) -> Response:
    asked = call.parse(_Suggestion)
    call.memory.remember(asked.source, asked.target, asked.q, asked.s, call.owner)
    return json_response({"success": True})


routes = [
    route("/translate", post=_translate, get=_translate_for_caches),
    route("/detect", post=_detect),
    route("/suggest", post=_suggest),
]
