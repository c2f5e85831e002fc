"""Shares the event loop between workspaces, as the scheduler shares the cores.

Each pass of the loop runs every task that is ready, and a translation takes a dozen passes. With a
hundred of one workspace's requests under way, another's waits for all of them at every pass. So
while some workspace sends one request at a time, the others have only a few under way. The rest
wait their turn, and none is refused.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable

QUIET_MEMORY_S = 30.0  # for which a workspace counts as quiet after such a request
PLACE_S = 0.1  # a request that takes longer is waiting, and no longer needs the loop


class RequestPacing:
    """Lets each workspace's requests start, a few at a time if that helps another."""

    def __init__(self, places: int) -> None:
        self._places = defaultdict[object, asyncio.Semaphore](lambda: asyncio.Semaphore(places))
        self._quiet_at_s: dict[object, float] = {}

    async def wait_for_turn(self, owner: object, in_progress: int) -> Callable[[], None]:
        """Wait until a request may start, and return what to call when it has ended.

        `in_progress` counts its workspace's requests, this one included.
        """
        now_s = time.monotonic()
        self._quiet_at_s.pop(owner, None)
        has_quiet_neighbour = now_s - QUIET_MEMORY_S < max(
            self._quiet_at_s.values(), default=-math.inf
        )
        if in_progress == 1:
            self._quiet_at_s[owner] = now_s
        if in_progress == 1 or not has_quiet_neighbour:
            return lambda: None

        places = self._places[owner]
        await places.acquire()
        is_held = True

        def leave() -> None:
            nonlocal is_held
            if is_held:
                is_held = False
                timer.cancel()
                places.release()

        timer = asyncio.get_running_loop().call_later(PLACE_S, leave)
        return leave
