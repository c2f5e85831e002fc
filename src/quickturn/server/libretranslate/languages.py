"""`/languages` and `/frontend/settings`, which clients read before they have a key."""

from collections import defaultdict

from starlette.responses import Response

from quickturn.documents.files import SUFFIXES
from quickturn.server import limits
from quickturn.server.translation.requests import Call, json_response, route
from quickturn.text.languages import language_name

_TYPING_PAUSE_MS = 100  # how long a front end waits after a keystroke


async def _languages(call: Call) -> Response:
    targets: dict[str, set[str]] = defaultdict(set)
    for source, target in call.service.pairs():
        targets[source] |= {source, target}  # LibreTranslate lists each as its own target
        targets[target].add(target)
    return json_response(
        [_language(code) | {"targets": sorted(targets[code])} for code in sorted(targets)]
    )


async def _settings(call: Call) -> Response:
    keyed = bool(call.request.app.state.engine.settings.api_keys)
    targets = {target for _, target in call.service.pairs()}
    target = "en" if "en" in targets else min(targets, default="en")
    return json_response(
        {
            "charLimit": limits.TEXT_CHARACTERS,
            "frontendTimeout": _TYPING_PAUSE_MS,
            "apiKeys": keyed,
            "keyRequired": keyed,
            "suggestions": True,
            "filesTranslation": True,
            "supportedFilesFormat": SUFFIXES,
            "language": {
                "source": {"code": "auto", "name": "Auto Detect"},
                "target": _language(target),
            },
        }
    )


def _language(code: str) -> dict[str, object]:
    return {"code": code, "name": language_name(code)}


routes = [route("/languages", get=_languages), route("/frontend/settings", get=_settings)]
