"""Ended calls are stored, expire and are posted. No model runs: nobody answers these calls."""

import asyncio
import json
import time
from base64 import b64encode

import pytest
from standardwebhooks import Webhook
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from quickturn import Assistant, Call, Engine
from quickturn.conversation import lifetime
from quickturn.conversation.records import store, webhook
from quickturn.runtime.context import Caller, calling_as
from quickturn.runtime.errors import InputError
from tests.serving import hosting
from tests.support import until

SECRET = f"whsec_{b64encode(bytes(range(32))).decode()}"


def end(engine, call_id, **fields):
    call = Call("+15005550006", id=call_id, transport="phone", **fields)
    asyncio.run(engine.end_unanswered(call, "busy"))


def files_in(home):
    return [path for path in (home / "calls").rglob("*") if path.is_file()]


class Receiver:
    def __init__(self):
        self.failures, self.posts = 0, []

    async def take(self, request):
        event = Webhook(SECRET).verify(await request.body(), dict(request.headers))
        is_taken = len(self.posts) >= self.failures
        self.posts.append((request.headers["webhook-id"], event))
        return Response(status_code=204 if is_taken else 503)


@pytest.fixture
def receiver(tmp_path):
    receiver = Receiver()
    with hosting(Starlette(routes=[Route("/", receiver.take, methods=["POST"])])) as url:
        receiver.settings = {"home": tmp_path, "call_webhook": url, "call_webhook_secret": SECRET}
        yield receiver


def test_nothing_is_kept_by_default(tmp_path):
    with Engine(home=tmp_path) as engine:
        end(engine, "CA1")
    assert not (tmp_path / "calls").exists()


def test_calls_are_listed_in_pages_for_their_own_key_until_they_expire(tmp_path, monkeypatch):
    def summarise(call):
        call.variables["summary"] = "Busy."
        raise ValueError

    with Engine(home=tmp_path, call_days=2, assistant=Assistant(on_end=summarise)) as engine:
        for call_id, owner in ("CA1", "ann"), ("CA2", "bob"), ("CA3", "ann"), ("CA4", "ann"):
            end(engine, call_id, owner=owner)
        calls = engine.calls.store
    assert [call["id"] for call in calls.recent("ann", limit=2)] == ["CA4", "CA3"]
    assert [call["id"] for call in calls.recent("ann", after="CA3")] == ["CA1"]
    assert calls.record("CA2")["variables"] == {"summary": "Busy."}
    assert not calls.recent("")
    with pytest.raises(InputError, match="no call"):
        calls.delete("CA2", "ann")

    (files_in(tmp_path)[0].parent / ".0123.part").write_text("left by a crash")
    later_s = time.time() + 3 * 86_400
    monkeypatch.setattr(store.time, "time", lambda: later_s)
    assert not calls.recent()
    calls.sweep()
    assert not files_in(tmp_path)


def test_a_call_is_posted_again_until_it_is_taken(receiver, tmp_path, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_DELAYS_S", (0,))
    receiver.failures = 2
    with Engine(**receiver.settings) as engine:
        with calling_as(Caller(private=True)):
            end(engine, "CAprivate")
        end(engine, "CA1", variables={"name": "张三"})
        until(lambda: not files_in(tmp_path))
    assert len(receiver.posts) == 3
    assert receiver.posts[0] == receiver.posts[2]
    event = receiver.posts[0][1]
    assert (event["type"], event["data"]["variables"]) == ("call.ended", {"name": "张三"})


def test_a_restart_posts_what_was_not_taken_unless_it_was_deleted(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_DELAYS_S", (3600,))
    receiver.failures = 2
    with Engine(call_days=1, **receiver.settings) as engine:
        end(engine, "CA1")
        end(engine, "CA2")
        until(lambda: len(receiver.posts) == 2)
    with Engine(call_days=1, **receiver.settings) as engine:
        engine.calls.store.delete("CA1")
        asyncio.run(engine.calls.start())
        until(lambda: not engine.calls.store.undelivered())
    assert [event["data"]["id"] for _, event in receiver.posts[2:]] == ["CA2"]


def test_the_only_copy_of_a_call_waits_out_a_long_outage(receiver, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_DELAYS_S", (3600,))
    receiver.failures = 1
    with Engine(**receiver.settings) as engine:
        end(engine, "CA1")
        until(lambda: receiver.posts)
    later_s = time.time() + 30 * 86_400
    monkeypatch.setattr(store.time, "time", lambda: later_s)
    engine.calls.store.sweep()
    assert [files.call_id for files in engine.calls.store.undelivered()] == ["CA1"]


@pytest.mark.parametrize("hook_hangs", [False, True])
async def test_a_stop_during_on_end_waits_for_the_record(tmp_path, monkeypatch, hook_hangs):
    monkeypatch.setattr(lifetime, "LAST_CHANCE_S", 0 if hook_hangs else 60)
    has_begun = asyncio.Event()
    may_end = asyncio.Event()

    async def summarise(call):
        has_begun.set()
        await may_end.wait()
        call.variables["summary"] = "Busy."

    with Engine(home=tmp_path, call_days=1, assistant=Assistant(on_end=summarise)) as engine:
        call = Call(id="CA1", transport="phone")
        ending = asyncio.create_task(engine.end_unanswered(call, "busy"))
        await has_begun.wait()
        ending.cancel()
        if not hook_hangs:
            may_end.set()
        await asyncio.wait([ending])
        assert ending.cancelled()
        assert ("summary" in engine.calls.store.record("CA1")["variables"]) != hook_hangs


def test_a_damaged_record_hides_no_other(tmp_path):
    with Engine(home=tmp_path, call_days=1) as engine:
        end(engine, "CA1")
        end(engine, "CA2")
        for path in files_in(tmp_path):
            if json.loads(path.read_bytes())["id"] == "CA2":
                path.write_text("{")
        assert [call["id"] for call in engine.calls.store.recent()] == ["CA1"]
