"""`/jobs`: a file's translation in the background, with progress, early results and cancel."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pydantic import Field
from starlette.responses import Response

from quickturn.documents.messages import Job
from quickturn.runtime.store import in_store_thread
from quickturn.server.inputs import takes, takes_upload
from quickturn.server.libretranslate.messages import FileFields
from quickturn.server.requests import Schema
from quickturn.server.responses import event_stream
from quickturn.server.translation.files import download, jobs_of, submit
from quickturn.server.translation.requests import Call, Name, json_response, route

MAX_WAIT_S = 300
MAX_LISTED = 1000


class _Waiting(Schema):
    wait: float = Field(default=0, ge=0, le=MAX_WAIT_S)


class _NewJob(_Waiting, FileFields):
    source: Name = "auto"


class _Page(Schema):
    limit: int = Field(default=100, ge=1, le=MAX_LISTED)
    offset: int = Field(default=0, ge=0, lt=1 << 31)


class _Cursor(Schema):
    cursor: int = Field(default=0, ge=0, lt=1 << 40)


@takes_upload(_NewJob)
async def _create(call: Call) -> Response:
    new = call.parse(_NewJob)
    options = new.options(call.owner)
    job = await submit(call, options, output_format=new.output_format, encoding=new.encoding)
    job = await (await jobs_of(call)).ended(job.id, call.owner, new.wait)
    return json_response(_described(job), 202)


@takes(_Page)
async def _list(call: Call) -> Response:
    page, jobs = call.parse(_Page), await jobs_of(call)
    found = await in_store_thread(jobs.latest, call.owner, limit=page.limit + 1, offset=page.offset)
    listed = [_described(job) for job in found[: page.limit]]
    return json_response({"jobs": listed, "more": len(found) > page.limit})


@takes(_Waiting)
async def _get(call: Call) -> Response:
    job = await (await jobs_of(call)).ended(_id(call), call.owner, call.parse(_Waiting).wait)
    return json_response(_described(job))


async def _events(call: Call) -> Response:
    jobs = await jobs_of(call)

    async def states() -> AsyncGenerator[object]:
        async with aclosing(jobs.watch(_id(call), call.owner)) as changes:
            async for job in changes:
                yield _described(job)

    return event_stream(states())


@takes(_Cursor)
async def _passages(call: Call) -> Response:
    passages, cursor = await in_store_thread(
        (await jobs_of(call)).passages, _id(call), call.owner, cursor=call.parse(_Cursor).cursor
    )
    return json_response({"passages": passages, "cursor": cursor})


@takes(_Waiting)
async def _result(call: Call) -> Response:
    jobs = await jobs_of(call)
    return await download(jobs, await jobs.ended(_id(call), call.owner, call.parse(_Waiting).wait))


async def _cancel(call: Call) -> Response:
    job = await in_store_thread((await jobs_of(call)).cancel, _id(call), call.owner)
    return json_response(_described(job))


async def _delete(call: Call) -> Response:
    await in_store_thread((await jobs_of(call)).delete, _id(call), call.owner)
    return Response(status_code=204)


def _id(call: Call) -> str:
    return str(call.request.path_params["id"])


def _described(job: Job) -> dict[str, Any]:
    progress, preview = job.progress, job.progress.preview
    return {
        "id": job.id,
        "name": job.order.name,
        "status": job.status,
        "stage": progress.stage,
        "progress": round(progress.fraction, 3),
        "characters": progress.characters,
        "seconds_remaining": progress.seconds_remaining,
        "source": job.source,
        "target": job.order.options.target,
        "title": preview and preview.title,
        "terms": preview.terms if preview else (),
        "facts": preview.facts if preview else (),
        "error": job.error and {"code": job.error.code, "message": job.error.message},
        "created": job.created,
        "expires": job.expires,
    }


routes = [
    route("/jobs", post=_create, get=_list),
    route("/jobs/{id}", get=_get, delete=_delete),
    route("/jobs/{id}/events", streams=True, get=_events),
    route("/jobs/{id}/passages", get=_passages),
    route("/jobs/{id}/result", get=_result),
    route("/jobs/{id}/cancel", post=_cancel),
]
