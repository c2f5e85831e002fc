"""The beginning and the end of a call: the assistant's hooks, and the call's record."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from quickturn.conversation.assistant import Assistant
from quickturn.conversation.call import Call, run_hook
from quickturn.conversation.records.keeper import CallKeeper
from quickturn.conversation.records.recording import Recorder
from quickturn.runtime.context import Caller
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.tasks import first_of

ON_END_LIMIT_S = 20.0
LAST_CHANCE_S = 5.0  # for `on_end` once the server is stopping, which kills it after 15 s

_log = logging.getLogger("quickturn")


@asynccontextmanager
async def call_lifetime(
    assistant: Assistant,
    call: Call,
    keeper: CallKeeper | None,
    caller: Caller,
    *,
    recorded: bool = False,
) -> AsyncIterator[Recorder | None]:
    """Hold a call for the length of a block. However that ends, `on_end` runs once.

    A call that has its outcome already was never answered, and `on_start` does not run for it.
    """
    call.timezone = call.timezone or assistant.timezone
    files = await keeper.place(call) if keeper else None
    recorder = Recorder(files.recording, lambda: call.duration_s) if files and recorded else None
    is_stopping = asyncio.Event()

    async def last_chance() -> None:
        await is_stopping.wait()
        await asyncio.sleep(LAST_CHANCE_S)
        raise QuickturnError("The assistant's on_end was cut short by the stop.")

    async def end() -> None:
        call.stop_clock()
        if recorder:
            await recorder.close()
        if assistant.on_end:
            try:
                hook = run_hook("on_end", assistant.on_end, call, ON_END_LIMIT_S)
                await first_of(hook, last_chance())
            except QuickturnError as error:
                _log.warning("%s", error)
        if keeper and files:
            await keeper.keep(call, files, private=caller.private)

    try:
        if assistant.on_start and not call.outcome:
            await run_hook("on_start", assistant.on_start, call)
        yield recorder
        call.outcome = call.outcome or "caller_hung_up"
    except Exception:
        call.outcome = call.outcome or "failed"
        raise
    except BaseException:
        call.outcome = call.outcome or "cancelled"
        is_stopping.set()
        raise
    finally:
        ending = asyncio.create_task(end())
        try:
            await asyncio.shield(ending)
        except asyncio.CancelledError:  # a server stops just as its last call ends
            is_stopping.set()
            await asyncio.wait([ending])
            raise
