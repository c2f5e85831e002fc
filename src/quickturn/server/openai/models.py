"""`GET /v1/models`, and how a client's model and voice names map to ours.

A client's name only ever selects among ours. None of them reaches a loader.
"""

import re
from typing import Literal

from fastapi import APIRouter
from typing_extensions import TypedDict

from quickturn.models.registry import ModelRegistry
from quickturn.models.store.catalog import openai_voices
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError

router = APIRouter()

# Some clients look their default model up before they use it.
_OPENAI_NAME = re.compile(r"(gpt|chatgpt|whisper|tts)-|o\d")


class ModelCard(TypedDict):
    """A model or a voice, in OpenAI's form."""

    id: str
    object: Literal["model"]
    created: int
    owned_by: str


class ModelList(TypedDict):
    """Every model and voice, with the chat model first."""

    object: Literal["list"]
    data: list[ModelCard]


@router.get("/v1/models")
async def list_models() -> ModelList:
    """List the models in use and the voices."""
    return {"object": "list", "data": [_card(name) for name in _model_ids()]}


@router.get("/v1/models/{name:path}")
async def retrieve_model(name: str) -> ModelCard:
    """Describe one of our models, or any with one of OpenAI's names."""
    if name not in _model_ids() and not _OPENAI_NAME.match(name):
        message = f"There is no model {name[:100]!r}. GET /v1/models lists them."
        raise FieldError("model", message, "model_not_found")
    return _card(name)


def listed_voice(models: ModelRegistry, name: str | None) -> str | None:
    """Return a voice's name if it is one of ours or of OpenAI's. Any other is the default."""
    return name if name in openai_voices() or name in models.voices()[1:] else None


def chat_model(models: ModelRegistry) -> str:
    """Return the name under which clients see the chat model."""
    in_use = (model.id for model in models.in_use() if model.job == "chat")
    return models.chat_id() or next(in_use, "quickturn")


def _model_ids() -> list[str]:
    """Return every name. The chat model leads, because chat clients take the first entry."""
    models = current_client().engine.models
    in_use = [model.id for model in models.in_use()]
    return list(dict.fromkeys([chat_model(models), *in_use, *models.voices()]))


def _card(name: str) -> ModelCard:
    return {"id": name, "object": "model", "created": 0, "owned_by": "quickturn"}
