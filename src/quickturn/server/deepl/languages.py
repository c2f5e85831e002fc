"""DeepL's spellings of languages, and the endpoints that list them."""

from typing import Literal

from starlette.responses import Response

from quickturn.server.inputs import takes
from quickturn.server.requests import Schema
from quickturn.server.translation.requests import Call, json_response, route
from quickturn.text.languages import base_code, language_name

# The official clients refuse a bare EN or PT as a target. One model serves both variants.
_TARGETS = {
    "en": {"EN-GB": "English (British)", "EN-US": "English (American)"},
    "pt": {"PT-BR": "Portuguese (Brazilian)", "PT-PT": "Portuguese (European)"},
    "zh-Hans": {"ZH": "Chinese (simplified)", "ZH-HANS": "Chinese (simplified)"},
    "zh-Hant": {"ZH-HANT": "Chinese (traditional)"},
}


class _Listing(Schema):
    type: Literal["source", "target"] = "source"


@takes(_Listing)
async def _languages(call: Call) -> Response:
    pairs = call.service.pairs()
    if call.parse(_Listing).type == "source":
        sources = sorted({base_code(source) for source, _ in pairs})
        return json_response(
            [
                {"language": c.upper(), "name": "Chinese" if c == "zh" else language_name(c)}
                for c in sources
            ]
        )
    return json_response(
        [
            {"language": spelling, "name": label, "supports_formality": False}
            for code in sorted({target for _, target in pairs})
            for spelling, label in _TARGETS.get(code, {code.upper(): language_name(code)}).items()
        ]
    )


async def _glossary_pairs(call: Call) -> Response:
    pairs = sorted(
        {(base_code(source), base_code(target)) for source, target in call.service.pairs()}
    )
    listed = [{"source_lang": a, "target_lang": b} for a, b in pairs if a != b]
    return json_response({"supported_languages": listed})


routes = [
    route("/v2/languages", get=_languages, post=_languages),
    route("/v2/glossary-language-pairs", get=_glossary_pairs),
]
