"""A chat model whose tokens come in bursts, as they do through a buffering proxy."""

import asyncio
import json
import random
import re
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from quickturn.server.hosting.runner import hosted

PROSE = (
    "Your parcel left our warehouse on Monday morning and reached the port the same evening. It "
    "cleared customs without any delay, and it is now on a truck to the depot nearest to you. The "
    "driver will call before he sets out, so please keep your phone close at hand. If nobody is at "
    "home he will leave it with a neighbour, or bring it back on the next working day. You can "
    "change the address for free until the parcel is loaded, and we will refund the shipping fee "
    "if it comes later than Friday. Thank you for your patience, and do write again if anything "
    "else is unclear."
)
BLOCKS = (
    "Here are **three** ways to send it:\n\n1. By air, in three days\n2. By rail, in two weeks\n"
    "3. By sea, in a month\n\n| Way | Price |\n|---|---|\n| Air | $40 |\n| Sea | $9 |\n\n"
    "```sh\ntrack A-10293\ntrack --all\n```\n\nAsk again if `track` finds nothing."
)
CORRECTION = (
    "Lamentamos muito a demora, e a sua encomenda já saiu hoje do nosso armazém para a sua casa."
)
_TOKENS_IN_BURST = 8, 16


async def _chat(request: Request) -> Response:
    asked = (await request.json())["messages"][-1]["content"]
    if "Portuguese" in asked:
        text = CORRECTION
    elif "ways" in asked:
        text = BLOCKS
    else:
        text = PROSE
    tokens = re.findall(r"\s*\S{1,6}", text)
    sizes = random.Random(0)

    def event(**choice: object) -> str:
        return f"data: {json.dumps({'choices': [choice]})}\n\n"

    async def bursts() -> AsyncIterator[str]:
        while tokens:
            size = sizes.randint(*_TOKENS_IN_BURST)
            yield "".join(event(delta={"content": token}) for token in tokens[:size])
            del tokens[:size]
            await asyncio.sleep(request.app.state.pause_s if tokens else 0)
        yield event(delta={}, finish_reason="stop") + "data: [DONE]\n\n"

    return StreamingResponse(bursts(), media_type="text/event-stream")


@contextmanager
def bursty(pause_s: float = 0.5) -> Iterator[str]:
    """Run the model's server, and yield its `/v1` URL.

    It answers a question about "ways" with `BLOCKS`, a request for a Portuguese translation with
    `CORRECTION`, and anything else with `PROSE`.
    """
    app = FastAPI(telemetry={"tracing": False})
    app.state.pause_s = pause_s
    app.get("/v1/models")(lambda: JSONResponse({"data": [{"id": "bursty"}]}))
    app.post("/v1/chat/completions")(_chat)
    with socket.create_server(("127.0.0.1", 0)) as listener, hosted(app, listener):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
