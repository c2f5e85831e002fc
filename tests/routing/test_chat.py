import asyncio
import json
import logging
import time
from dataclasses import replace

import openai
import pytest

from quickturn.cli import doctor
from quickturn.conversation import events
from quickturn.lab.probe.proxy import Proxy
from quickturn.models.chat import Message, Tools, ToolSpec
from quickturn.routing import remote
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.scheduler import Urgency
from tests.routing.faulty import REPLY
from tests.support import until

QUESTION = "What is the capital of France?"


def ask(engine, prompt=QUESTION, **options):
    stream = engine.achat(prompt, **({"max_tokens": 1} | options))
    *pieces, finish = engine._loop.iterate(stream)
    return "".join(pieces), finish


def by(engine, prompt=QUESTION, **options):
    return ask(engine, prompt, **options)[1].served_by


def state(engine):
    return engine.routing.describe()["remotes"][0]


def test_a_second_quickturn_answers_and_the_reply_says_so(serve, server):
    http, name = serve(remote=server), server.removeprefix("http://")
    client = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="any", http_client=http)
    asked = {"model": "any", "messages": [{"role": "user", "content": QUESTION}], "max_tokens": 12}
    raw = client.chat.completions.with_raw_response.create(**asked, stream=True)
    chunks = list(raw.parse())
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert {chunk.served_by for chunk in chunks} == {raw.headers["x-quickturn-served-by"]} == {name}
    assert http.get(f"/traces/{raw.headers['traceparent'][3:35]}").json()["served"] == "remote"
    assert 'remote_requests_total{api="chat",share="whole"} 1' in http.get("/metrics").text

    asked["max_tokens"] = 1
    for privately in (
        {"extra_body": {"private": True}},
        {"extra_headers": {"X-Quickturn-Private": "1"}},
        {"extra_headers": {"X-Quickturn-Hops": "2"}},
    ):
        assert client.chat.completions.create(**asked, **privately).served_by == "local"
    status = http.get("/remotes").json()
    assert [(row["by"], row["count"]) for row in status["served"]] == [("local", 3), (name, 1)]
    assert (status["remotes"][0]["api"], status["remotes"][0]["state"]) == ("quickturn", "up")


def test_a_server_connects_before_any_request_and_starts_without_its_remote(serve, closed_url):
    http = serve()
    until(lambda: http.get("/remotes").json()["remotes"][0]["model"] == "large")
    http = serve(remote=closed_url)
    assert "cannot be reached" in until(lambda: http.get("/remotes").json()["remotes"][0]["error"])
    assert by(http.engine) == "local"


def test_a_connection_that_the_remote_closes_is_opened_again(edge, far, stack):
    line = stack.enter_context(Proxy(far.url))
    engine = edge(remote=line.url)
    assert by(engine) != "local"
    pings = until(lambda: far.pings)
    line.cut()
    engine._loop._loop.call_soon_threadsafe(engine.routing.remotes[0].released)
    until(lambda: far.pings > pings)


@pytest.mark.parametrize("policy", ["remote_first", "race"])
def test_a_late_remote_loses_and_is_cancelled(edge, far, policy):
    engine = edge(chat_policy=policy, remote_budget_ms=50, hedge_ms=50)
    chat, far.fault = engine._loop.run(engine.models.chat()), "hang"
    real = chat.reply

    async def after_the_remote_was_asked(*arguments, **named):
        await asyncio.to_thread(until, lambda: far.asked)
        async for piece in real(*arguments, **named):
            yield piece

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat, "reply", after_the_remote_was_asked)
        assert by(engine) == "local"
    assert far.dropped.wait(20)
    assert engine.routing.statistics.fallbacks["race" if policy == "race" else "budget"] == 1


def test_the_breaker_opens_after_five_failures_and_recovers_by_itself(edge, far, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_REST_S", 0.01)
    engine, far.fault = edge(), (500, "Broken")
    assert [by(engine) for _ in range(7)] == ["local"] * 7
    assert len(far.asked) == 5
    assert (state(engine)["state"], engine.routing.statistics.fallbacks["breaker"]) == ("open", 2)
    far.fault = None
    until(lambda: state(engine)["state"] == "trial")
    assert (by(engine), state(engine)["state"], state(engine)["error"]) == ("far", "up", None)


def test_a_refused_prompt_is_answered_locally_and_is_not_held_against_the_remote(edge, far):
    engine, far.fault = edge(), (400, "Too long")
    assert [by(engine) for _ in range(6)] == ["local"] * 6
    assert len([body for body in far.asked if "stream_options" in body]) == 6  # and once without


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(edge, far, as_date):
    later = time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime(time.time() + 600))
    engine, far.fault = edge(), (429, "Slow down", {"Retry-After": later if as_date else "600"})
    assert [by(engine), by(engine), len(far.bodies)] == ["local", "local", 1]
    assert 500 < state(engine)["retry_in_s"] <= 600


@pytest.mark.parametrize("fault", ["die", "stall"])
def test_a_reply_that_breaks_off_is_finished_locally(edge, far, fault, monkeypatch):
    if fault == "stall":
        monkeypatch.setattr("quickturn.routing.chat.STALL_BUDGETS", 0.2 / 60)
    engine, far.fault, far.words = edge(), fault, ("The capital of France is ", "lost")
    text, finish = ask(engine, max_tokens=10)
    assert text.startswith("The capital of France is ") and "Paris" in text
    assert (text.count("capital of France"), "  " in text) == (1, False)
    assert (finish.served_by, finish.completion_tokens <= 10) == ("far+local", True)


def test_a_prompt_too_long_for_the_local_model_waits_for_the_remote(edge, far):
    engine = edge(chat_policy="race", hedge_ms=0)
    long = "word " * 20_000
    assert ask(engine, long)[0] == REPLY
    engine.routing.remotes[0].breakers["chat"].rest(time.monotonic() + 600)
    assert ask(engine, long)[0] == REPLY
    far.fault = 500, "Broken"
    with pytest.raises(UpstreamError, match="answered 500"):
        ask(engine, long)


def test_a_whole_reply_is_not_continued_if_its_stream_stays_open(edge, far):
    far.fault = "linger"
    text, finish = ask(edge(), max_tokens=50)
    assert (text, finish.served_by) == (REPLY, "far")


async def test_a_private_request_is_refused_where_no_model_is_on_this_machine(
    edge, far, monkeypatch
):
    monkeypatch.setattr("quickturn.routing.router.is_loopback_url", lambda _: False)
    engine = edge(remote=(), llm=far.url, translator="llm", upstream=far.url)
    for work in (
        anext(engine.achat("Hi", private=True)),
        engine.atranslate("Hello there.", to="de", source="en", private=True),
        engine.conversation(private=True).__aenter__(),
    ):
        with pytest.raises(InputError, match="is private"):
            await work
    assert not far.bodies


def test_the_next_remote_stands_in_and_the_nearest_is_preferred(edge, far, closed_url):
    names = {"gone": closed_url, "a": far.url, "b": far.url}
    engine = edge(remote=[{"name": name, "url": url} for name, url in names.items()])
    assert by(engine) in ("a", "b")
    _, a, b = engine.routing.remotes
    a.answered("chat", 1000)
    assert by(engine) == "b"
    b.answered("chat", 100_000)
    assert by(engine) == "a"


def test_rules_route_by_privacy_length_and_confidence(edge, far, engine):
    chat = engine._loop.run(engine.models.chat())
    easy, odd = [Message("user", QUESTION)], [Message("user", "zxq vrk ploom?")]
    sure, unsure = (engine._loop.run(chat.confidence(m, Urgency.REQUEST)) for m in (easy, odd))
    assert 0 < unsure < sure <= 1
    rules = [
        {"personal": True, "policy": "local"},
        {"pattern": "(?i)secret", "policy": "local"},
        {"longer_than": 60, "remote": "spare"},
        {"confidence_below": (sure + unsure) / 2, "policy": "remote_first"},
    ]
    remotes = [{"name": "far", "url": far.url}, {"name": "spare", "url": far.url, "standby": True}]
    engine = edge(remote=remotes, rules=rules, chat_policy="local")
    assert by(engine, "Please write to ann@example.com, " * 3) == "local"
    assert by(engine, "Tell me a Secret, " * 4) == "local"
    assert by(engine, "Tell me a story, " * 4) == "spare"
    assert by(engine, easy) == "local"
    assert by(engine, odd) == "far"
    assert len(far.asked) == 2


@pytest.mark.parametrize("setting", ["remote", "llm"])
def test_by_default_a_remote_sees_no_card_and_no_keypad_entry(edge, far, setting):
    engine = edge(**{"remote": [], setting: far.url})
    arguments = '{"card": "[CARD_1]", "pin": "[KEYPAD_1]"}'
    call = {"index": 0, "function": {"name": "pay", "arguments": arguments}}
    far.words = "Paid by [CA", "RD_1].", {"tool_calls": [call]}
    said = [
        {"role": "user", "content": "I am ann@example.com, with 4111 1111 1111 1111."},
        {"role": "assistant", "content": "Key in your PIN."},
        {"role": "user", "content": "Keypad: 4155"},
    ]
    text, finish = ask(engine, said, tools=Tools((ToolSpec("pay"),)))
    assert text == "Paid by 4111 1111 1111 1111."
    assert json.loads(finish.calls[0].arguments) == {"card": "4111 1111 1111 1111", "pin": "4155"}
    assert [message["content"] for message in far.asked[-1]["messages"]][::2] == [
        "I am ann@example.com, with [CARD_1].",
        "Keypad: [KEYPAD_1]",
    ]


def test_a_remote_sees_stand_ins_and_the_user_sees_the_values(edge, far):
    engine = edge(mask_remote=True, record_remote=True)
    call = {"index": 0, "function": {"name": "dial", "arguments": '{"to": "[PHONE_1]"}'}}
    far.words = "Mailed [EM", "AIL_1", "] and EMAIL_1", {"tool_calls": [call]}
    said = "I am ann@example.com, on +44 20 7946 0958, with 4111 1111 1111 1111."
    text, finish = ask(engine, said, tools=Tools((ToolSpec("dial"),)))
    assert text == "Mailed ann@example.com and ann@example.com"
    assert json.loads(finish.calls[0].arguments) == {"to": "+44 20 7946 0958"}
    hidden = "I am [EMAIL_1], on [PHONE_1], with [CARD_1]."
    assert far.asked[0]["messages"][-1]["content"] == hidden

    assert by(engine, private=True) == "local"
    engine.routing.recorder.close()
    [path] = (engine.settings.home / "recordings").glob("chat-*.jsonl")
    line = json.loads(path.read_text())
    assert [m["content"] for m in line["messages"][1:]] == [
        hidden,
        "Mailed [EMAIL_1] and [EMAIL_1]",
    ]
    assert (line["version"], line["model"], "7946" in path.read_text()) == (1, "large", False)


def test_doctor_says_which_remote_fails(edge, far, closed_url, capsys):
    remotes = edge(remote=[far.url, closed_url]).routing.remotes
    assert [*map(doctor._check_remote, remotes)] == [True, False]
    first, second = capsys.readouterr().out.splitlines()
    assert first.endswith("ms, openai, large") and "cannot be reached" in second


def test_nothing_is_recorded_unless_asked(edge):
    assert by(engine := edge()) == "far"
    assert not (engine.settings.home / "recordings").exists()


def test_a_key_reaches_its_remote_and_nothing_else(serve, far, caplog):
    caplog.set_level(logging.INFO)
    key = "sk-0123456789abcdefghij"
    http = serve(remote_api_key=key)
    far.fault = 401, f"Wrong key {key}, or {key[:9]}***{key[-4:]}"
    assert [by(http.engine) for _ in range(5)] == ["local"] * 5
    refusal = http.post("/translate", json={"q": "Hello there.", "source": "en", "target": "ja"})
    assert far.headers[0]["authorization"] == f"Bearer {key}"
    assert "answered 401: Wrong key" in refusal.text and "answered 401" in caplog.text
    shown = refusal.text + http.get("/remotes").text + caplog.text + repr(http.engine.settings)
    assert key[:9] not in shown and key[-4:] not in shown


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"remote": "sk-secret"}, "remote.url.*starts with http"),
        ({"remote": "http://a,http://a/v1"}, "two remotes are called 'a'"),
        ({"remote": "http://a,http://b", "remote_api_key": "secret"}, "for a single remote"),
        ({"remote": "http://a", "remote_api_key": "secret\n2"}, "characters that HTTP"),
        ({"remote": {"url": "http://a", "api_key_env": "secret"}}, "is not set"),
        ({"remote": {"url": "http://a", "pairs": "english"}}, "not a pair"),
        ({"rules": [{"remote": "core"}]}, "names the remote 'core'"),
        ({"rules": [{"longer_than": 3}]}, "needs a policy"),
        ({"rules": [{"pattern": "(", "policy": "local"}]}, "rules.pattern"),
    ],
)
def test_bad_settings_are_explained(edge, settings, cause):
    with pytest.raises(InputError, match=cause) as raised:
        edge(**settings)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("private", [False, True])
async def test_the_voice_agent_speaks_the_remotes_reply(edge, far, private):
    async with edge().conversation(private=private) as conversation:
        conversation.add(events.Item("a", "user", QUESTION))
        options = replace(conversation.replying, spoken=not private)
        await conversation.configure(conversation.listening, options)
        await conversation.respond()
        said = ""
        async for event in conversation.events():
            if isinstance(event, events.ReplyStarted):
                trace = event.trace
            said += event.text if isinstance(event, events.ReplyText) else ""
            if isinstance(event, events.ReplyText if private else events.ReplyAudio):
                break
    assert (trace.served.by, len(far.asked)) == (("local", 0) if private else ("far", 1))
    assert private or REPLY.startswith(said)
