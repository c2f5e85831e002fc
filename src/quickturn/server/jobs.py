"""`/jobs`: a file's translation in the background, with progress, early results and cancelling.

The file routes of LibreTranslate and DeepL are built on the same jobs, through `submit_upload` and
`download`.
"""

import asyncio
import mimetypes
from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal

from fastapi import APIRouter, Response
from pydantic import BeforeValidator, Field
from starlette.responses import FileResponse
from typing_extensions import TypedDict

from quickturn.documents.files import check_size
from quickturn.documents.messages import (
    FileRequest,
    FileStage,
    FinishedPassage,
    Job,
    JobFailure,
    JobStatus,
    KeyFact,
    Layout,
    PreviewPhrase,
)
from quickturn.documents.review import Review
from quickturn.runtime.context import Served, current_context
from quickturn.runtime.record import Api
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import LIBRETRANSLATE, FieldError
from quickturn.server.policy import policy
from quickturn.server.requests import (
    MULTIPART,
    ContextText,
    FileField,
    LanguageFields,
    Name,
    Schema,
    TranslationRoute,
    any_fields,
    as_list,
    sent_fields,
)
from quickturn.server.responses import EVENT_STREAM, event_stream, sends
from quickturn.translation.messages import Options

if TYPE_CHECKING:
    from quickturn.documents.jobs.queue import JobQueue

router = APIRouter(route_class=TranslationRoute)

MAX_WAIT_S = 300
MAX_LISTED = 1000
MAX_COLUMNS = 1000
MAX_TARGETS_CHARACTERS = 1000

mimetypes.add_type("text/x-ssa", ".ass")  # some systems list it as a kind of audio

# An uploaded page must never run as one of ours.
_DOWNLOAD_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
}


_Columns = Annotated[
    list[Annotated[str, Field(max_length=limits.MESSAGE_CHARACTERS)]],
    Field(max_length=MAX_COLUMNS, fail_fast=True),
    BeforeValidator(as_list, json_schema_input_type=str | list[str]),
]


class FormatFields(Schema):
    """How to read and write a file. Only `output_format` is DeepL's, and none LibreTranslate's."""

    output_format: Name | None = None
    encoding: Name | None = None
    layout: Layout = "keep"
    columns: _Columns = Field(default=[])
    keep_columns: _Columns = Field(default=[])
    existing: str | None = None


class FileFields(FormatFields, LanguageFields):
    """How to translate a file. The fields after `target` are not LibreTranslate's."""

    glossary: Name | None = None
    beam: int = 1
    private: bool = False
    formality: Literal["default", "more", "less"] = "default"
    context: ContextText = ""

    def options(self, owner: str) -> Options:
        return Options(
            self.target,
            self.source,
            beam=self.beam,
            glossary=self.glossary,
            owner=owner,
            formality=self.formality,
            context=self.context,
        )


class WaitFields(Schema):
    """How many seconds to wait for the job to end before answering."""

    wait: float = Field(default=0, ge=0, le=MAX_WAIT_S)


def _joined(values: object) -> object:
    """Read a field that is repeated as one list with commas."""
    return ",".join(map(str, values)) if isinstance(values, list) else values


class NewJob(WaitFields, FileFields):
    """How to translate a file, and how long to wait for it. `target` may be a list: `de,fr`."""

    source: Name = "auto"
    target: Annotated[str, Field(max_length=MAX_TARGETS_CHARACTERS), BeforeValidator(_joined)]


class JobsQuery(Schema):
    """Which page of a key's jobs to list."""

    limit: int = Field(default=100, ge=1, le=MAX_LISTED)
    offset: int = Field(default=0, ge=0, lt=1 << 31)


class PassagesQuery(Schema):
    """Where to go on from: the `cursor` of the last reply, or 0."""

    cursor: int = Field(default=0, ge=0, lt=1 << 40)


class JobError(TypedDict):
    """Why a job failed, or why it waits to be tried again."""

    code: str
    message: str


class JobResponse(TypedDict):
    """A job's state. `title`, `terms` and `facts` are a preview that comes early."""

    id: str
    name: str
    status: JobStatus
    stage: FileStage
    progress: float
    characters: int
    seconds_remaining: int | None
    source: str | None
    target: str
    title: PreviewPhrase | None
    terms: tuple[PreviewPhrase, ...]
    facts: tuple[KeyFact, ...]
    review: Review | None
    error: JobError | None
    waiting: JobError | None
    created: datetime
    expires: datetime


class JobList(TypedDict):
    """One page of jobs, and whether another follows."""

    jobs: list[JobResponse]
    more: bool


class PassageList(TypedDict):
    """Newly translated passages, and the cursor to send next."""

    passages: list[FinishedPassage]
    cursor: int


_WaitFields = Annotated[WaitFields, any_fields(WaitFields)]


@router.post("/jobs", status_code=202)
@policy(
    api=LIBRETRANSLATE,
    body_limit=limits.FILE_BYTES,
    upload="memory",
    admission="work",
    trace=Api.DOCUMENT,
)
async def create_job(
    new: Annotated[NewJob, any_fields(NewJob, MULTIPART)],
) -> JobResponse | JobList:
    """Start a file's translation. Several targets make a job each, and the reply lists them."""
    owner = current_client().owner
    tags = [tag.strip() for tag in new.target.split(",")]
    data, request = _take_upload(new.options(owner), new, None)
    jobs = await job_queue()
    made = await in_daemon_thread(partial(jobs.add_for_each, data, request, tags))
    del data  # so that a request that waits does not hold the file
    ended = await asyncio.gather(*(jobs.ended(job.id, owner, new.wait) for job in made))
    described = [_describe(job) for job in ended]
    return {"jobs": described, "more": False} if len(tags) > 1 else described[0]


@router.get("/jobs")
@policy(api=LIBRETRANSLATE)
async def list_jobs(page: Annotated[JobsQuery, any_fields(JobsQuery)]) -> JobList:
    """List the key's jobs, the latest first."""
    jobs = await job_queue()
    owner = current_client().owner
    found = await in_store_thread(jobs.latest, owner, limit=page.limit + 1, offset=page.offset)
    listed = [_describe(job) for job in found[: page.limit]]
    return {"jobs": listed, "more": len(found) > page.limit}


@router.get("/jobs/{id}")
@policy(api=LIBRETRANSLATE)
async def get_job(id: str, asked: _WaitFields) -> JobResponse:
    """Say how far a job has come."""
    jobs = await job_queue()
    return _describe(await jobs.ended(id, current_client().owner, asked.wait))


@router.get("/jobs/{id}/events", response_class=Response, responses=sends(EVENT_STREAM))
@policy(api=LIBRETRANSLATE)
async def watch_job(id: str) -> Response:
    """Stream a job's state each time that it changes."""
    jobs = await job_queue()
    owner = current_client().owner

    async def states() -> AsyncGenerator[object]:
        async with aclosing(jobs.watch(id, owner)) as changes:
            async for job in changes:
                yield _describe(job)

    return event_stream(states())


@router.get("/jobs/{id}/passages")
@policy(api=LIBRETRANSLATE)
async def list_passages(
    id: str, asked: Annotated[PassagesQuery, any_fields(PassagesQuery)]
) -> PassageList:
    """List the passages that have been translated since `cursor`."""
    jobs = await job_queue()
    owner = current_client().owner
    passages, cursor = await in_store_thread(jobs.passages, id, owner, cursor=asked.cursor)
    return {"passages": passages, "cursor": cursor}


@router.get("/jobs/{id}/result", response_class=Response, responses=sends("*/*"))
@policy(api=LIBRETRANSLATE)
async def get_result(id: str, asked: _WaitFields) -> FileResponse:
    """Download the translated file."""
    jobs = await job_queue()
    return await download(jobs, await jobs.ended(id, current_client().owner, asked.wait))


@router.get("/jobs/{id}/review")
@policy(api=LIBRETRANSLATE)
async def get_review(id: str, asked: _WaitFields) -> Review:
    """List all the passages that were left untranslated, were repaired or are in doubt."""
    jobs = await job_queue()
    job = await jobs.ended(id, current_client().owner, asked.wait)
    return await in_store_thread(jobs.review, job.id, job.owner)


@router.post("/jobs/{id}/cancel")
@policy(api=LIBRETRANSLATE)
async def cancel_job(id: str) -> JobResponse:
    """Stop a job that is queued or running."""
    jobs = await job_queue()
    return _describe(await in_store_thread(jobs.cancel, id, current_client().owner))


@router.delete("/jobs/{id}", status_code=204, response_class=Response)
@policy(api=LIBRETRANSLATE)
async def delete_job(id: str) -> None:
    """Delete a job with its files."""
    jobs = await job_queue()
    await in_store_thread(jobs.delete, id, current_client().owner)


def _describe(job: Job) -> JobResponse:
    progress = job.progress
    preview = progress.preview
    return {
        "id": job.id,
        "name": job.request.name,
        "status": job.status,
        "stage": progress.stage,
        "progress": round(progress.fraction, 3),
        "characters": progress.characters,
        "seconds_remaining": progress.seconds_remaining,
        "source": job.source,
        "target": job.request.options.target,
        "title": preview.title if preview else None,
        "terms": preview.terms if preview else (),
        "facts": preview.facts if preview else (),
        "review": job.review,
        "error": _describe_failure(job.error),
        "waiting": _describe_failure(job.waiting),
        "created": job.created,
        "expires": job.expires,
    }


def _describe_failure(failure: JobFailure | None) -> JobError | None:
    return {"code": failure.code, "message": failure.message} if failure else None


# What the three file APIs share


async def job_queue() -> "JobQueue":
    """Return the engine's jobs. The first use loads their libraries and opens the database."""
    engine = current_client().engine
    return await in_store_thread(lambda: engine.jobs)


async def submit_upload(options: Options, asked: FormatFields, *, name: str | None = None) -> Job:
    """Make a job of the file in the current request's form."""
    data, request = _take_upload(options, asked, name)
    jobs = await job_queue()
    return await in_daemon_thread(partial(jobs.add, data, request, current_client().key))


def _take_upload(
    options: Options, asked: FormatFields, name: str | None
) -> tuple[bytes, FileRequest]:
    file = sent_fields().pop("file", None)  # so that a request that waits does not hold its bytes
    if not isinstance(file, FileField):
        message = "'file' is required. Send it as a file in a multipart form."
        raise FieldError("file", message, "missing_required_parameter")
    name = name or file.name
    check_size(len(file.data), name)  # before the first job opens the database
    suffix = "." + asked.output_format.lower().lstrip(".") if asked.output_format else None
    columns = tuple(asked.columns)
    kept = tuple(asked.keep_columns)
    request = FileRequest(
        name, options, suffix, asked.encoding, asked.layout, columns, kept, asked.existing
    )
    return file.data, request


async def note_served(jobs: "JobQueue", job: Job) -> None:
    """Record in the request's trace which backends translated a job."""
    if trace := current_context().trace:
        served_by = await in_store_thread(jobs.served_by, job.id, job.owner)
        trace.served = Served(served_by)


async def download(jobs: "JobQueue", job: Job) -> FileResponse:
    """Return a job's result as an attachment."""
    path = await in_store_thread(jobs.result, job.id, job.owner)
    await note_served(jobs, job)
    return FileResponse(path, filename=job.result_name, headers=_DOWNLOAD_HEADERS)
