import pytest

from quickturn.conversation.events import Item
from quickturn.conversation.history import MAX_FORGOTTEN_ITEMS, MAX_ITEMS, LocalHistory
from quickturn.runtime.errors import InputError


@pytest.fixture
async def history(engine):
    return LocalHistory(await engine.models.chat(), budget_tokens=200)


def exchange(history, number, words=10):
    history.add(Item(f"q{number}", "user", f"Question {number} " + "word " * words))
    history.add(Item(f"a{number}", "assistant", f"Answer {number}"))


def test_items_go_where_they_are_put(history):
    assert history.add(Item("b", "user", "b")) is None
    assert history.add(Item("a", "user", "a"), after="root") is None
    assert history.add(Item("c", "user", "c")) == "b"
    assert history.add(Item("between", "user", "between"), after="a") == "a"
    assert [message.content for message in history.prompt("")] == ["a", "between", "b", "c"]
    with pytest.raises(InputError, match="already"):
        history.add(Item("a", "user", "again"))


def test_an_endless_conversation_stays_bounded_and_keeps_its_rules(history):
    history.add(Item("rule", "system", "Never swear."))
    for number in range(MAX_FORGOTTEN_ITEMS):
        exchange(history, number)
        history.forget(history.surplus("Be brief."))
        prompt = history.prompt("Be brief.")
        assert [message.role for message in prompt[:3]] == ["system", "system", "user"]
        assert prompt[-1].content == f"Answer {number}" and len(prompt) < 16
    assert "q0" not in history


def test_a_prompt_always_fits_the_model(history):
    for number in range(10):
        exchange(history, number, words=1000)
    prompt = history.prompt("Be brief.", then="And now?")
    assert [message.content[:10] for message in prompt[1::2]] == [
        "Question 7",
        "Question 8",
        "Question 9",
        "And now?",
    ]


def test_a_full_history_loses_nothing_to_a_refused_item_and_keeps_places(history):
    for number in range(MAX_ITEMS):
        history.add(Item(str(number), "user", ""))
    with pytest.raises(InputError, match="no item"):
        history.add(Item("lost", "user", ""), after="unknown")
    assert "0" in history
    assert history.add(Item("new", "user", ""), after="1") == "1"
    assert "0" not in history
