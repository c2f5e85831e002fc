"""`/v2/document`: upload, ask for the status, and fetch the result."""

from typing import Any

from starlette.responses import Response

from quickturn.documents.messages import Job
from quickturn.runtime.store import in_store_thread
from quickturn.server.deepl.text import Order
from quickturn.server.inputs import takes, takes_upload
from quickturn.server.requests import Schema
from quickturn.server.translation.files import download, jobs_of, submit
from quickturn.server.translation.requests import Call, Name, json_response, route

# The official client sleeps 5 s after any status but the last, so a short file is waited for.
STATUS_WAIT_S = 2.0

_STATUSES = {"queued": "queued", "running": "translating", "done": "done"}


class _Document(Order):
    filename: Name | None = None
    output_format: Name | None = None


class _Key(Schema):
    document_key: Name


@takes_upload(_Document)
async def _upload(call: Call) -> Response:
    asked = call.parse(_Document)
    options = asked.options(call)
    job = await submit(call, options, name=asked.filename, output_format=asked.output_format)
    return json_response({"document_id": job.id, "document_key": job.key})


@takes(_Key)
async def _status(call: Call) -> Response:
    jobs = await jobs_of(call)
    job = await jobs.ended((await _named(call)).id, call.owner, STATUS_WAIT_S)
    reply: dict[str, Any] = {"document_id": job.id, "status": _STATUSES.get(job.status, "error")}
    if job.status == "done":
        reply["billed_characters"] = job.progress.characters
    elif not job.is_active:
        reply["error_message"] = job.error.message if job.error else "The job was cancelled."
    elif job.progress.seconds_remaining is not None:
        reply["seconds_remaining"] = job.progress.seconds_remaining
    return json_response(reply)


@takes(_Key)
async def _result(call: Call) -> Response:
    return await download(await jobs_of(call), await _named(call))


async def _named(call: Call) -> Job:
    """It takes both the API key that sent the document and the document's own key."""
    jobs, id = await jobs_of(call), call.request.path_params["id"]
    await in_store_thread(jobs.unlocked, id, call.parse(_Key).document_key)
    return await in_store_thread(jobs.get, id, call.owner)


routes = [
    route("/v2/document", post=_upload),
    route("/v2/document/{id}", streams=True, post=_status, get=_status),
    route("/v2/document/{id}/result", streams=True, post=_result, get=_result),
]
