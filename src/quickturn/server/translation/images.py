"""`POST /v1/images/translations`: an image in, its regions and its translated picture out."""

import asyncio
import base64
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request
from pydantic import BeforeValidator, Field, WithJsonSchema
from pydantic_core import to_json
from starlette.datastructures import UploadFile
from starlette.responses import Response

from quickturn.documents.messages import ImageFormat, Region, TranslatedImage
from quickturn.engine import Engine
from quickturn.runtime.tasks import in_daemon_thread
from quickturn.server.errors import FieldError
from quickturn.server.inputs import takes_upload
from quickturn.server.limits import NAME_CHARACTERS
from quickturn.server.requests import Schema, parsing
from quickturn.server.responses import event_stream, while_connected
from quickturn.translation.messages import Options

# More would be no quicker, as they share the cores, and each holds its pixels.
AT_ONCE = 4

_Name = Annotated[str, Field(max_length=NAME_CHARACTERS)]
_Area = Annotated[
    list[int],
    Field(fail_fast=True),
    BeforeValidator(lambda v: str(v).split(",", 4)),
    WithJsonSchema({"type": "string", "pattern": "^[0-9]+(,[0-9]+){3}$"}),
]


class _Order(Schema):
    target: _Name
    source: _Name | None = None
    glossary: _Name | None = None
    area: _Area | None = None
    output_format: ImageFormat | Literal["none"] | None = None
    response_format: Literal["json", "image"] = "json"
    stream: bool = False


def image_router(engine: Engine) -> APIRouter:
    router, turns = APIRouter(), asyncio.Semaphore(AT_ONCE)

    async def translated(
        data: bytes, name: str, order: _Order, owner: str
    ) -> AsyncGenerator[Region | TranslatedImage]:
        # The imports take long enough to stall a live call on the same loop.
        service = await in_daemon_thread(lambda: engine.images)
        options = Options(order.target, order.source, glossary=order.glossary, owner=owner)
        stream = service.stream(
            data, options, name=name, area=order.area, output_format=order.output_format
        )
        # Gathered apart from the sending, so that a client that reads slowly holds no turn.
        ready = asyncio.Queue[Region | TranslatedImage | None]()

        async def gather() -> None:
            try:
                async with turns, aclosing(stream):
                    async for event in stream:
                        ready.put_nowait(event)
            finally:
                ready.put_nowait(None)

        work = asyncio.create_task(gather())
        try:
            while event := await ready.get():
                yield event
            await work
        finally:
            work.cancel()

    @router.post("/v1/images/translations")
    @takes_upload(_Order)
    async def translate(request: Request) -> Response:
        data, name, order = await _read(request)
        events = translated(data, name, order, request.scope["owner"])
        if order.stream:
            return event_stream(_events(events))
        async with while_connected(request.receive), aclosing(events):
            [image] = [event async for event in events if isinstance(event, TranslatedImage)]
        if order.response_format == "image":
            return Response(image.data, media_type=image.media_type)
        body = await asyncio.to_thread(lambda: to_json(_whole(image)))
        return Response(body, media_type="application/json")

    return router


async def _read(request: Request) -> tuple[bytes, str, _Order]:
    async with request.form(max_files=1, max_fields=64) as form:
        if not isinstance(file := form.get("file"), UploadFile):
            message = "'file' is required: upload the image as multipart/form-data."
            raise FieldError("file", message, "missing_required_parameter")
        with parsing():
            order = _Order.model_validate({key: form[key] or None for key in form})
        if order.response_format == "image" and (order.stream or order.output_format == "none"):
            message = "The response cannot be an image with stream, or with output_format 'none'."
            raise FieldError("response_format", message)
        name = repr(file.filename[:100]) if file.filename else "The upload"
        return await file.read(), name, order


async def _events(events: AsyncGenerator[Region | TranslatedImage]) -> AsyncGenerator[object]:
    async with aclosing(events):
        async for event in events:
            if isinstance(event, Region):
                yield {"type": "image.region"} | _region(event)
            else:
                yield {"type": "image.done"} | await asyncio.to_thread(_whole, event)


def _region(region: Region) -> dict[str, Any]:
    return asdict(region) | {"box": region.box._asdict()}


def _whole(image: TranslatedImage) -> dict[str, Any]:
    body = {"width": image.width, "height": image.height, "text": image.text}
    drawn = {"media_type": image.media_type, "b64_json": base64.b64encode(image.data).decode()}
    return body | {"regions": list(map(_region, image.regions))} | (drawn if image.data else {})
