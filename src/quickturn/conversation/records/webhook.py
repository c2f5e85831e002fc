"""Posts the record of each ended call to a webhook, signed as standardwebhooks.com describes."""

import asyncio
import hmac
import logging
import time
from base64 import b64encode
from collections.abc import Callable
from functools import cached_property
from itertools import chain, repeat
from typing import TYPE_CHECKING

from quickturn.conversation.records.store import CallFiles
from quickturn.runtime.errors import describe_os_error
from quickturn.runtime.http import new_async_client
from quickturn.runtime.store import in_store_thread

if TYPE_CHECKING:
    import httpx

TIMEOUT_S = 10.0
RETRY_DELAYS_S = (2, 10, 60, 300, 1800, 3600)  # the last one repeats
MAX_AT_ONCE = 8

_log = logging.getLogger("quickturn")


class Webhook:
    """Delivers what is in the outbox at least once. Use it on one event loop."""

    def __init__(self, url: str, key: bytes) -> None:
        self._url = url
        self._key = key
        self._room = asyncio.Semaphore(MAX_AT_ONCE)

    async def deliver(self, files: CallFiles, on_attempt: Callable[[], None]) -> None:
        """Post a call until it is taken, has been deleted or has expired."""
        failure = None
        for delay_s in chain([0], RETRY_DELAYS_S, repeat(RETRY_DELAYS_S[-1])):
            await asyncio.sleep(delay_s)
            if files.has_expired:
                break
            is_first = failure is None
            async with self._room:
                failure = await self._attempt(files)
            on_attempt()
            if not failure:
                return
            if is_first:
                _log.warning("The call_webhook has not taken %s yet: %s.", files.call_id, failure)
        _log.warning("The call_webhook never took %s: %s.", files.call_id, failure or "too late")
        await in_store_thread(files.undelivered.unlink, missing_ok=True)

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> "httpx.AsyncClient":
        return new_async_client(self._url, timeout=None)

    async def _attempt(self, files: CallFiles) -> str | None:
        """Post once, and return why that failed, if it did."""
        import httpx

        try:
            body = await in_store_thread(files.undelivered.read_bytes)
        except FileNotFoundError:  # the call was deleted, or another server has delivered it
            return None
        except OSError as error:
            return describe_os_error(error)
        headers = self._headers(f"{files.call_id}_{files.began_ms}", body)
        try:
            async with (
                asyncio.timeout(TIMEOUT_S),
                self._client.stream("POST", self._url, content=body, headers=headers) as reply,
            ):
                if not reply.is_success:
                    return f"status {reply.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError, ValueError) as error:
            return type(error).__name__
        await in_store_thread(files.undelivered.unlink, missing_ok=True)
        return None

    def _headers(self, message_id: str, body: bytes) -> dict[str, str]:
        timestamp = str(int(time.time()))
        digest = hmac.digest(self._key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
        return {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{b64encode(digest).decode()}",
        }
