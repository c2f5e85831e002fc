"""What a call knows, and which assistant takes it. No model runs."""

import asyncio
from datetime import UTC, date, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn import Assistant, Call, Engine
from quickturn.conversation.assistant import worded
from quickturn.conversation.call import run_hook
from quickturn.conversation.lifetime import call_lifetime
from quickturn.runtime.context import Caller
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.settings import Settings


def test_the_date_is_that_of_the_calls_zone():
    instant = datetime(2027, 1, 2, 20, tzinfo=UTC)
    assert Call(started_at=instant, timezone="Asia/Shanghai").today == date(2027, 1, 3)
    assert Call(started_at=instant, timezone="America/New_York").today == date(2027, 1, 2)
    assert Call(started_at=datetime(2027, 7, 1, 9), timezone="Europe/Lisbon").now.hour == 9


@pytest.mark.parametrize("zone", ["Mars/Base", "../etc/passwd", "", "Europe"])
def test_a_zone_that_does_not_exist_is_refused(zone):
    with pytest.raises(InputError, match="no time zone"):
        Call(timezone=zone)


def test_variables_fill_a_text_or_are_named_as_missing():
    call = Call(variables={"name": "Ana", "visits": 0, "nurse": None})
    assert call.fill("{{name}} {{ visits }} {{nurse|someone}} {x}") == "Ana 0 someone {x}"
    with pytest.raises(InputError, match="'doctor'"):
        call.fill("{{doctor}}")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(st.text("{}|\\1ab ", max_size=12))
def test_a_variables_value_stays_text(value):
    assert Call(variables={"a": value, "b": "secret"}).fill("<{{a}}>") == f"<{value}>"


async def test_a_failed_function_is_named_without_its_message():
    def prompt(call):
        raise KeyError(call.caller)

    with pytest.raises(QuickturnError, match=r"prompt raised KeyError at test_call.py:\d+\.$"):
        await worded("prompt", prompt, Call("+15005550006"))
    with pytest.raises(QuickturnError, match="greeting returned NoneType"):
        await worded("greeting", lambda call: None, Call())
    with pytest.raises(QuickturnError, match="on_start took over"):
        await run_hook("on_start", lambda call: asyncio.Event().wait(), Call(), limit_s=0.01)


@pytest.mark.parametrize(
    ("error", "outcome"), [(ValueError, "failed"), (asyncio.CancelledError, "cancelled")]
)
async def test_on_end_runs_however_a_call_ends(error, outcome):
    ended = []
    with pytest.raises(error):
        async with call_lifetime(Assistant(on_end=ended.append), Call(), None, Caller()):
            raise error
    assert [call.outcome for call in ended] == [outcome]


def test_assistants_are_chosen_by_name_and_then_by_number(tmp_path):
    (tmp_path / "bank.py").write_text("from quickturn import *\nit = Assistant(greeting='Bank.')")
    (tmp_path / "q.toml").write_text(
        f"[assistants]\nbank = '{tmp_path / 'bank.py'}'\n"
        "[assistants.clinic]\ngreeting = 'Clinic.'\nnumbers = ['+1 (500) 555-0001']\n"
    )
    with Engine(Settings.load(tmp_path / "q.toml")) as engine:
        choose = engine.assistants.choose
    assert choose(Call(line="+15005550001")).greeting == "Clinic."
    assert choose(Call(line="+15005550001", assistant="bank")).greeting == "Bank."
    assert choose(Call(line="+15005550002")).greeting == ""
    with pytest.raises(InputError, match="no assistant 'shop'"):
        choose(Call(assistant="shop"))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"assistants": {n: Assistant(numbers=["+1 500"]) for n in "ab"}}, "a and b both answer"),
        ({"assistants": {"a/b": Assistant()}}, "'assistants'"),
        ({"assistants": {"a": {"greting": "Hi."}}}, "'assistants.a.greting'"),
        ({"assistant": {"hot_words": "Okonkwo"}}, "hot_words"),
        ({"assistant": {"pronunciations": {"Nguyen": " "}}}, "pronunciations"),
        ({"assistant": {"silence_s": -1}}, "silence_s"),
        ({"call_recordings": True}, "needs call_days"),
        ({"call_webhook": "http://127.0.0.1/"}, "call_webhook_secret"),
        ({"call_webhook": "http://127.0.0.1/", "call_webhook_secret": "hunter2"}, "base64"),
    ],
)
def test_a_bad_setting_is_named(given, cause):
    with pytest.raises(InputError, match=cause):
        Engine(**given)


def test_the_instructions_flag_wins_over_a_prompt_of_the_call():
    assistant = Assistant(prompt="You help {{name}}.")
    assert assistant.merged(Settings())[0].prompt == assistant.prompt
    assert assistant.merged(Settings(instructions="Be brief."))[0].prompt is None
