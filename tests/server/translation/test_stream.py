import asyncio
import json
from itertools import pairwise

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.server.translation.stream import Reset, resumed
from quickturn.translation.messages import Fact, Part, Translation

WAIT_S = 20
TEXT = "Order #A-10293 costs $49.95. We ship it tomorrow.\n\nThank you very much."
ORDER = {"q": TEXT, "source": "en", "target": "de"}


def events(lines):
    event = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            event[name] = json.loads(value) if name == "data" else value
        else:
            yield event
            event = {}


def stream(client, order=ORDER, last_id=""):
    response = client.post("/translate/stream", json=order, headers={"last-event-id": last_id})
    assert response.headers["content-type"].startswith("text/event-stream")
    return list(events(response.iter_lines()))


def joined(events):
    return "".join(event["data"]["text"] for event in events if event["event"] == "part")


def test_facts_come_first_then_sentences_then_the_whole(ann):
    told = stream(ann)
    assert [event["event"] for event in told] == ["fact"] * 2 + ["part"] * 3 + ["done"]
    assert told[1]["data"] == {"kind": "amount", "text": "$49.95", "start": TEXT.index("$")}
    whole = ann.post("/translate", json=ORDER).json()["translatedText"]
    assert joined(told) == told[-1]["data"]["translatedText"] == whole
    assert told[-1]["data"]["model"] == "google-t5/t5-small"


def test_a_stream_resumes_after_any_event_without_repeats_or_new_work(ann, model):
    told = stream(ann)
    model.read.clear()
    for index, event in enumerate(told[:-1]):
        assert stream(ann, last_id=event["id"]) == told[index + 1 :]
    assert model.read == []
    ended = ann.get("/translate/stream", params=ORDER, headers={"last-event-id": told[-1]["id"]})
    assert ended.status_code == 204


def test_a_correction_of_what_was_sent_resets_the_stream(ann):
    order = ORDER | {"q": "The door is red. The roof is blue."}
    first = stream(ann, order)[0]
    ann.post("/suggest", json=order | {"q": "The door is red.", "s": "Rote Tür."})
    told = stream(ann, order, first["id"])
    assert told[0]["event"] == "reset"
    assert joined(told) == told[-1]["data"]["translatedText"]
    assert joined(told).startswith("Rote Tür.")


def test_finished_sentences_go_out_at_once_and_leaving_stops_the_rest(ann, model):
    order = ORDER | {"q": "The sky is blue. The ship is slow."}
    with ann.stream("GET", "/translate/stream", params=order) as response:
        assert "Himmel" in next(events(response.iter_lines()))["data"]["text"]
        assert model.waiting.wait(WAIT_S)
    assert model.cancelled.wait(WAIT_S)


def test_a_late_failure_is_an_event(ann, model):
    told = stream(ann, ORDER | {"q": "Item #B-20394 is broken."})
    assert [event["event"] for event in told] == ["fact", "error"]
    assert "log" in told[1]["data"]["error"]


@pytest.mark.parametrize(
    ("fields", "last_id", "named"),
    [({"target": "ja"}, "", "ja"), ({"q": ["a", "b"]}, "", "one text"), ({}, "7", "Last-Event-ID")],
)
def test_an_early_failure_is_an_http_error(keyless, fields, last_id, named):
    url, headers = f"{keyless}/translate/stream", {"last-event-id": last_id}
    response = httpx.post(url, json=ORDER | fields, headers=headers)
    assert (response.status_code, named in response.json()["error"]) == (400, True)


def replay(text, cuts, last_id=""):
    async def made():
        yield Fact("id", "#1", 0)
        for start, end in pairwise(sorted({0, len(text), *(c for c in cuts if c < len(text))})):
            yield Part(text[start:end])
        yield Translation(text, "en", "de", "none")

    async def collect():
        return [pair async for pair in resumed(made(), last_id)]

    return asyncio.run(collect())


texts, cuts = st.text("a好😊", max_size=8), st.sets(st.integers(0, 8))


@settings(derandomize=True, deadline=None)
@given(texts, st.none() | texts, cuts, cuts, st.integers(0, 9))
def test_a_client_ends_up_with_the_text_however_it_is_cut_or_changed(old, new, first, second, stop):
    new = old if new is None else new
    seen = replay(old, first)[:-1][: stop + 1]
    rest = replay(new, second, seen[-1][0])
    shown = ""
    for _, event in seen + rest:
        if isinstance(event, Part | Reset):
            shown = shown + event.text if isinstance(event, Part) else ""
    assert shown == new
    assert new != old or all(isinstance(event, Part | Translation) for _, event in rest)
