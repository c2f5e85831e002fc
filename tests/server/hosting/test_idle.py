from contextlib import closing

from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.server.hosting.idle import QUIET_S, IdleCollector


async def test_garbage_is_collected_once_after_work_has_stopped(monkeypatch):
    now_s, collected_at_s = 0, []
    monkeypatch.setattr("gc.collect", lambda: collected_at_s.append(now_s))
    with closing(Scheduler()) as scheduler:
        tidier = IdleCollector(scheduler, lambda: now_s)
        for now_s in range(6 * QUIET_S):
            if now_s in (100, 150):
                await scheduler.call(lambda: sum(range(500_000)), Urgency.REQUEST)
            tidier.look()
    assert collected_at_s == [151 + QUIET_S]
