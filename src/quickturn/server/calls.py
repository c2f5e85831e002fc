"""`/v1/calls`: the records of a key's ended calls. `/v1/assistants`: who can take a call."""

from typing import Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import Field
from starlette.responses import FileResponse
from typing_extensions import TypedDict

from quickturn.conversation.records.store import CallRecord, CallStore
from quickturn.runtime.store import in_store_thread
from quickturn.server.context import current_client
from quickturn.server.requests import Schema, query_params
from quickturn.server.responses import sends

router = APIRouter()


class CallsQuery(Schema):
    """Which page of calls to list."""

    limit: int = Field(default=20, ge=1, le=200)
    after: str | None = None  # the id of the last call on the page before


class CallList(TypedDict):
    """Calls without their transcripts, the newest first."""

    object: Literal["list"]
    data: list[CallRecord]
    has_more: bool


class AssistantCard(TypedDict):
    """An assistant's name, and the numbers that it answers."""

    id: str
    numbers: list[str]


class AssistantList(TypedDict):
    """The assistants that have names."""

    object: Literal["list"]
    data: list[AssistantCard]


@router.get("/v1/calls")
async def list_calls(asked: Annotated[CallsQuery, query_params(CallsQuery)]) -> CallList:
    """List the calls that are kept for this key."""
    owner = current_client().owner
    calls = await in_store_thread(_store().recent, owner, limit=asked.limit + 1, after=asked.after)
    return {"object": "list", "data": calls[: asked.limit], "has_more": len(calls) > asked.limit}


@router.get("/v1/calls/{call_id}")
async def retrieve_call(call_id: str) -> CallRecord:
    """Return a call with its transcript."""
    return await in_store_thread(_store().record, call_id, current_client().owner)


@router.get("/v1/calls/{call_id}/recording", response_class=Response, responses=sends("audio/wav"))
async def retrieve_recording(call_id: str) -> FileResponse:
    """Send a call's sound, with the caller on the left and the assistant on the right."""
    path = await in_store_thread(_store().recording, call_id, current_client().owner)
    return FileResponse(path, media_type="audio/wav", filename=f"{call_id}.wav")


@router.delete("/v1/calls/{call_id}", status_code=204)
async def delete_call(call_id: str) -> None:
    """Erase a call and its recording."""
    await in_store_thread(_store().delete, call_id, current_client().owner)


@router.get("/v1/assistants")
async def list_assistants() -> AssistantList:
    """List the assistants that a call may name."""
    named = current_client().engine.assistants.named
    cards = [AssistantCard(id=name, numbers=list(each.numbers)) for name, each in named.items()]
    return {"object": "list", "data": cards}


def _store() -> CallStore:
    return CallStore(current_client().engine.settings)
