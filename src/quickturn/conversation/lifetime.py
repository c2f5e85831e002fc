"""The beginning and the end of a call: the assistant's hooks, and the call's record."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from quickturn.conversation.assistant import Assistant
from quickturn.conversation.call import Call, run_hook
from quickturn.conversation.records.keeper import CallKeeper
from quickturn.conversation.records.recording import Recorder
from quickturn.runtime.errors import QuickturnError

ON_END_LIMIT_S = 20.0

_log = logging.getLogger("quickturn")


@asynccontextmanager
async def call_lifetime(
    assistant: Assistant,
    call: Call,
    keeper: CallKeeper | None,
    *,
    recorded: bool = False,
    private: bool = False,
) -> AsyncIterator[Recorder | None]:
    """Hold a call for the length of a block. However that ends, `on_end` runs once.

    A call that has its outcome already was never answered, and `on_start` does not run for it.
    """
    call.timezone = call.timezone or assistant.timezone
    files = await keeper.place(call) if keeper else None
    recorder = Recorder(files.recording, lambda: call.duration_s) if files and recorded else None

    async def end() -> None:
        call.stop_clock()
        if recorder:
            await recorder.close()
        if assistant.on_end:
            try:
                await run_hook("on_end", assistant.on_end, call, ON_END_LIMIT_S)
            except QuickturnError as error:
                _log.warning("%s", error)
        if keeper and files:
            await keeper.keep(call, files, private=private)

    try:
        if assistant.on_start and not call.outcome:
            await run_hook("on_start", assistant.on_start, call)
        yield recorder
        call.outcome = call.outcome or "caller_hung_up"
    except BaseException as error:
        call.outcome = call.outcome or ("failed" if isinstance(error, Exception) else "cancelled")
        raise
    finally:
        await asyncio.shield(end())
