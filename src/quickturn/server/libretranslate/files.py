"""`/translate_file`, which answers when the file is done, and the link that it gives."""

from contextlib import suppress
from urllib.parse import quote

from starlette.responses import Response

from quickturn.runtime.errors import InputError
from quickturn.runtime.spans import traced
from quickturn.runtime.store import in_store_thread
from quickturn.server.inputs import takes_upload
from quickturn.server.libretranslate.messages import FileFields
from quickturn.server.translation.files import download, jobs_of, note_served, submit
from quickturn.server.translation.requests import Call, json_response, route


@takes_upload(FileFields)
async def _translate_file(call: Call) -> Response:
    asked, jobs = call.parse(FileFields), await jobs_of(call)
    options = asked.options(call.owner)
    job = await submit(call, options, output_format=asked.output_format, encoding=asked.encoding)
    try:
        with traced("inference"):
            await jobs.ended(job.id, call.owner)
        await in_store_thread(jobs.result, job.id, call.owner)
    except BaseException:  # it failed, or the client left: nobody will come for it
        with suppress(InputError):
            await in_store_thread(jobs.delete, job.id, call.owner)
        raise
    await note_served(jobs, job)
    link = f"download_file/{job.id}.{job.key}/{quote(job.result_name, safe='')}"
    return json_response({"translatedFileUrl": f"{call.request.base_url}{link}"})


async def _download(call: Call) -> Response:
    id, _, key = call.request.path_params["secret"].partition(".")
    jobs = await jobs_of(call)
    return await download(jobs, await in_store_thread(jobs.unlocked, id, key))


routes = [
    route("/translate_file", post=_translate_file),
    route("/download_file/{secret}/{name}", get=_download),
]
