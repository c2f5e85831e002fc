"""`POST /v1/realtime/client_secrets`."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import Field

from quickturn.conversation.history import new_id
from quickturn.server.client_secrets import ClientSecrets
from quickturn.server.context import current_client
from quickturn.server.limits import SECRET_SECONDS
from quickturn.server.realtime.config import ConversationConfig
from quickturn.server.requests import (
    Schema,
    json_body,
)

router = APIRouter()


class _Expiry(Schema):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(default=600, ge=10, le=SECRET_SECONDS)


class SecretRequest(Schema):
    expires_after: _Expiry = _Expiry()
    session: dict[str, Any] = Field(default_factory=dict)


SecretBody = Annotated[SecretRequest, json_body(SecretRequest, may_be_empty=True)]


@router.post("/v1/realtime/client_secrets")
async def create(request: Request, asked: SecretBody) -> dict[str, Any]:
    session = ConversationConfig.default(request.app.state.engine.models)
    if asked.session.get("type") == "transcription":
        heard = session.updated(asked.session | {"type": "realtime"}).audio.input.model_dump()
        identity = {"id": new_id("sess"), "object": "realtime.transcription_session"}
        return await mint(
            request, asked, identity | {"type": "transcription", "audio": {"input": heard}}
        )
    identity = {"id": new_id("sess"), "object": "realtime.session"}
    return await mint(request, asked, identity | session.updated(asked.session).spelled())


async def mint(
    request: Request, asked: SecretRequest, spelled_session: dict[str, Any]
) -> dict[str, Any]:
    secrets: ClientSecrets = request.app.state.secrets
    owner, seconds = current_client().owner, asked.expires_after.seconds
    value, expires_at = await secrets.mint(owner, seconds, asked.session)
    return {"value": value, "expires_at": expires_at, "session": spelled_session}
