"""`POST /v1/images/translations`: an image in, its regions and its translated picture out."""

import asyncio
import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Literal, NotRequired

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field, WithJsonSchema
from typing_extensions import TypedDict

from quickturn.documents.messages import ImageFormat, ImageLine, Region, TranslatedImage
from quickturn.runtime.record import Api
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError
from quickturn.server.limits import IMAGE_BYTES
from quickturn.server.policy import policy
from quickturn.server.requests import Name, Schema, UploadedForm, multipart_upload, while_connected
from quickturn.server.responses import EVENT_STREAM, event_stream, json_response, sends
from quickturn.server.verdicts import VerdictFields, verdict_fields
from quickturn.translation.messages import Options

router = APIRouter()

# More would be no quicker, as they share the cores, and each holds its pixels.
IMAGES_AT_ONCE = 4

_Area = Annotated[
    list[int],
    Field(fail_fast=True),
    BeforeValidator(lambda value: str(value).split(",", 4)),
    WithJsonSchema({"type": "string", "pattern": "^[0-9]+(,[0-9]+){3}$"}),
]


class ImageFields(Schema):
    """How to translate an image, and what to send back."""

    target: Name
    source: Name | None = None
    glossary: Name | None = None
    area: _Area | None = None
    output_format: ImageFormat | Literal["none"] | None = None
    response_format: Literal["json", "image"] = "json"
    stream: bool = False


class BoxResponse(TypedDict):
    """A rectangle, in pixels of the image as a viewer shows it."""

    x: int
    y: int
    width: int
    height: int


class RegionResponse(VerdictFields):
    """A paragraph that was found in the image, with its translation."""

    text: str
    box: BoxResponse
    line_height_px: float
    lines: tuple[ImageLine, ...]
    translation: str
    source: str | None
    target: str
    page: int


class ImageResponse(TypedDict):
    """The translated regions in reading order, and the picture unless it was declined."""

    width: int
    height: int
    text: str
    regions: list[RegionResponse]
    media_type: NotRequired[str]
    b64_json: NotRequired[str]


@router.post(
    "/v1/images/translations",
    response_model=ImageResponse,
    responses=sends(EVENT_STREAM, "image/*"),
)
@policy(body_limit=IMAGE_BYTES, upload="memory", admission="work", trace=Api.IMAGE)
async def translate_image(
    request: Request,
    form: Annotated[UploadedForm[ImageFields], multipart_upload(ImageFields, "image")],
) -> Response:
    """Translate the text in an image, and draw the translation in its place."""
    asked = form.fields
    if asked.response_format == "image" and (asked.stream or asked.output_format == "none"):
        message = "The response cannot be an image with stream, or with output_format 'none'."
        raise FieldError("response_format", message)
    data = await form.file.read()
    await form.file.close()
    results = _translate(data, form.quoted_name or "The upload", asked)
    if asked.stream:
        return event_stream(_events(results))
    async with while_connected(request.receive), aclosing(results):
        [image] = [result async for result in results if isinstance(result, TranslatedImage)]
    if asked.response_format == "image":
        return Response(image.data, media_type=image.media_type)
    return await asyncio.to_thread(lambda: json_response(_describe_image(image)))


def _image_slots() -> asyncio.Semaphore:
    return asyncio.Semaphore(IMAGES_AT_ONCE)


async def _translate(
    data: bytes, name: str, asked: ImageFields
) -> AsyncGenerator[Region | TranslatedImage]:
    """Yield each region as it is translated, and then the whole image."""
    client = current_client()
    # The imports take long enough to stall a live call on the same loop.
    service = await in_daemon_thread(lambda: client.engine.images)
    options = Options(asked.target, asked.source, glossary=asked.glossary, owner=client.owner)
    stream = service.stream(
        data, options, name=name, area=asked.area, output_format=asked.output_format
    )
    # Gathered apart from the sending, so that a client that reads slowly holds no slot.
    ready = asyncio.Queue[Region | TranslatedImage | None]()

    async def gather() -> None:
        try:
            async with client.server.shared(_image_slots), aclosing(stream):
                async for result in stream:
                    ready.put_nowait(result)
        finally:
            ready.put_nowait(None)

    work = asyncio.create_task(gather())
    try:
        while result := await ready.get():
            yield result
        await work
    finally:
        work.cancel()


async def _events(results: AsyncGenerator[Region | TranslatedImage]) -> AsyncGenerator[object]:
    async with aclosing(results):
        async for result in results:
            if isinstance(result, Region):
                yield {"type": "image.region", **_describe_region(result)}
            else:
                yield {"type": "image.done", **await asyncio.to_thread(_describe_image, result)}


def _describe_region(region: Region) -> RegionResponse:
    x, y, width, height = region.box
    return {
        "text": region.text,
        "box": {"x": x, "y": y, "width": width, "height": height},
        "line_height_px": region.line_height_px,
        "lines": region.lines,
        "translation": region.translation,
        "source": region.source,
        "target": region.target,
        "page": region.page,
        **verdict_fields(region.verdicts),
    }


def _describe_image(image: TranslatedImage) -> ImageResponse:
    body = ImageResponse(
        width=image.width,
        height=image.height,
        text=image.text,
        regions=[_describe_region(region) for region in image.regions],
    )
    if image.data:
        body["media_type"] = image.media_type
        body["b64_json"] = base64.b64encode(image.data).decode()
    return body
