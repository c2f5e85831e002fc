import asyncio

from quickturn.server import pacing
from quickturn.server.pacing import RequestPacing


async def start(paced, owner, count):
    tasks = [asyncio.create_task(paced.wait_for_turn(owner, n + 1)) for n in range(count)]
    await asyncio.sleep(0)
    return tasks


async def test_a_flood_waits_its_turn_only_beside_a_quiet_workspace(monkeypatch):
    monkeypatch.setattr(pacing, "PLACE_S", 3600)
    paced = RequestPacing(2)
    for owner in "busy", "also busy":
        assert all(task.done() for task in await start(paced, owner, 6))
    await paced.wait_for_turn("quiet", 1)
    flood = await start(paced, "busy", 6)
    assert [task.done() for task in flood] == [True] * 3 + [False] * 3
    for task in flood:
        (await task)()


async def test_requests_that_never_end_do_not_keep_their_places(monkeypatch):
    monkeypatch.setattr(pacing, "PLACE_S", 0)
    paced = RequestPacing(1)
    await paced.wait_for_turn("quiet", 1)
    async with asyncio.timeout(60):
        assert len(await asyncio.gather(*await start(paced, "busy", 6))) == 6
