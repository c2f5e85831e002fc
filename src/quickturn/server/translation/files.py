"""What the three file APIs share: an upload becomes a job, and a job's result a download."""

from typing import TYPE_CHECKING

from starlette.responses import FileResponse

from quickturn.documents.files import check_size
from quickturn.documents.messages import FileRequest, Job
from quickturn.runtime.spans import Served, current_trace
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.server.errors import FieldError
from quickturn.server.requests import Upload
from quickturn.server.translation.requests import Call
from quickturn.translation.messages import Options

if TYPE_CHECKING:
    from quickturn.documents.jobs.queue import JobQueue

# An uploaded page must never run as one of ours.
_INERT = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "sandbox; default-src 'none'",
    "X-Content-Type-Options": "nosniff",
}


async def jobs_of(call: Call) -> "JobQueue":
    """The first use opens the database."""
    jobs: JobQueue = await in_store_thread(getattr, call.request.app.state.engine, "jobs")
    return jobs


async def submit(
    call: Call,
    options: Options,
    *,
    name: str | None = None,
    output_format: str | None = None,
    encoding: str | None = None,
) -> Job:
    upload = call.fields.pop("file", None)  # so that a request that waits does not hold its bytes
    if not isinstance(upload, Upload):
        message = "'file' is required. Send it as a file in a multipart form."
        raise FieldError("file", message, "missing_required_parameter")
    suffix = output_format and "." + output_format.lower().lstrip(".")
    check_size(len(upload.data), name or upload.name)  # before the first job opens the database
    jobs, order = await jobs_of(call), FileRequest(name or upload.name, options, suffix, encoding)
    return await in_daemon_thread(lambda: jobs.add(upload.data, order))


async def note_served(jobs: "JobQueue", job: Job) -> None:
    if trace := current_trace.get():
        trace.served = Served(
            await in_store_thread(jobs.served_by, job.id, job.order.options.owner)
        )


async def download(jobs: "JobQueue", job: Job) -> FileResponse:
    path = await in_store_thread(jobs.result, job.id, job.order.options.owner)
    await note_served(jobs, job)
    return FileResponse(path, filename=job.result_name, headers=_INERT)
