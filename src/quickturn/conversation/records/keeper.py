"""Keeps ended calls as the settings ask: stores them, posts them, and deletes them in time."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from quickturn.conversation.call import Call
from quickturn.conversation.records.store import CallFiles, CallStore, describe_call
from quickturn.conversation.records.webhook import Webhook
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings, webhook_key
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import BackgroundLoop, Tasks

SWEEP_EVERY_S = 600
UNTIL_TAKEN_DAYS = 36_500  # without `call_days`, the webhook's copy is the only one
LAST_POSTS_S = 5.0  # how long closing waits for calls that have not been posted even once

_log = logging.getLogger("quickturn")


class CallKeeper:
    """One engine's keeper of calls. Its background work runs on the engine's own loop."""

    def __init__(self, settings: Settings, loop: BackgroundLoop) -> None:
        self.store = CallStore(settings)
        self._settings = settings
        self._loop = loop
        self._tasks = Tasks(lambda error: _log.warning("Keeping a call failed. %s", error))
        self._is_running = False
        self._unposted: set[threading.Event] = set()
        self._webhook: Webhook | None = None
        if settings.call_webhook and settings.call_webhook_secret:
            key = webhook_key(settings.call_webhook_secret)
            self._webhook = Webhook(settings.call_webhook.get_secret_value(), key)

    async def start(self) -> None:
        """Start sweeping, and post what an earlier run left undelivered. It acts only once."""
        if not self._is_running:
            await self._loop.submit(self._start())

    async def place(self, call: Call) -> CallFiles:
        """Choose where a call that is beginning will be kept."""
        await self.start()
        lifetime_s = (self._settings.call_days or UNTIL_TAKEN_DAYS) * 86_400
        return await in_store_thread(self.store.place, call, lifetime_s)

    async def keep(self, call: Call, files: CallFiles, *, private: bool) -> None:
        """Store a call that has ended and, unless it is private, post it. This never raises."""
        is_posted = self._webhook is not None and not private
        try:
            is_kept = await in_store_thread(self._write, call, files, is_posted)
        except (InputError, OSError, ValueError) as error:
            _log.warning("The call %s could not be kept: %s", call.id, error)
            return
        if is_kept and is_posted:
            await self._loop.submit(self._post_new(files))

    def close(self) -> None:
        """Give the last calls one chance to be posted. The next start posts any that are left."""
        until_s = time.monotonic() + LAST_POSTS_S
        for attempted in list(self._unposted):
            attempted.wait(max(until_s - time.monotonic(), 0))
        self._unposted.clear()

    def _write(self, call: Call, files: CallFiles, is_posted: bool) -> bool:
        """Write a call's files, unless it was only a socket on which nothing was said."""
        if not (call.transcript or call.transport == "phone"):
            files.recording.unlink(missing_ok=True)
            return False
        record = describe_call(call, files)
        if self._settings.call_days:
            self.store.write(files.record, record)
        if is_posted:
            event = {"type": "call.ended", "timestamp": datetime.now(UTC), "data": record}
            self.store.write(files.undelivered, event)
        return True

    async def _start(self) -> None:
        if self._is_running:
            return
        self._is_running = True
        # This does not yield, so that no call can end meanwhile and be posted twice.
        for files in self.store.undelivered():
            self._post(files, lambda: None)
        self._tasks.start(self._sweep_forever())

    async def _post_new(self, files: CallFiles) -> None:
        attempted = threading.Event()
        self._unposted.add(attempted)

        def on_attempt() -> None:
            attempted.set()
            self._unposted.discard(attempted)

        self._post(files, on_attempt)

    def _post(self, files: CallFiles, on_attempt: Callable[[], None]) -> None:
        if self._webhook:
            self._tasks.start(self._webhook.deliver(files, on_attempt))

    async def _sweep_forever(self) -> None:
        try:
            while True:
                await in_store_thread(self.store.sweep)
                await asyncio.sleep(SWEEP_EVERY_S)
        finally:
            if self._webhook:
                await self._webhook.close()
