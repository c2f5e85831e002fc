"""Models."""

import re

from fastapi import APIRouter, Request
from starlette.responses import JSONResponse

from quickturn.engine import Engine
from quickturn.models.registry import ModelRegistry
from quickturn.server.errors import FieldError


def listed_voice(models: ModelRegistry, name: str | None) -> str | None:
    """Any other name, such as OpenAI's `alloy`, gets the default voice."""
    return name if name in models.voices()[1:] else None


def chat_model(models: ModelRegistry) -> str:
    others = (model.id for model in models.in_use() if model.job == "chat")
    return models.chat_id() or next(others, "quickturn")


router = APIRouter()

# Some clients look their default model up before they use it.
_OPENAI_NAME = re.compile(r"(gpt|chatgpt|whisper|tts)-|o\d")


@router.get("/v1/models")
async def list_models(request: Request) -> JSONResponse:
    return JSONResponse({"object": "list", "data": list(map(_card, _ids(request)))})


@router.get("/v1/models/{name:path}")
async def retrieve_model(request: Request, name: str) -> JSONResponse:
    if name not in _ids(request) and not _OPENAI_NAME.match(name):
        message = f"There is no model {name[:100]!r}. GET /v1/models lists them."
        raise FieldError("model", message, "model_not_found")
    return JSONResponse(_card(name))


def _ids(request: Request) -> list[str]:
    """The chat model leads, because chat clients take the first entry."""
    engine: Engine = request.app.state.engine
    loaded = [model.id for model in engine.models.in_use()]
    return list(dict.fromkeys([chat_model(engine.models), *loaded, *engine.models.voices()]))


def _card(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "quickturn"}
