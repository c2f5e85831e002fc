import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.matching import asks_for
from quickturn.conversation.tools.router import ToolRouter
from quickturn.conversation.tools.tool import Tool
from quickturn.conversation.tools.wording import attempts, slot_values, words
from quickturn.models.chat import Message, ToolSpec


def client_tool(name, description, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(ToolSpec(name, description, schema), None)


TEXT, ACCOUNT = {"type": "string"}, {"enum": ["checking", "savings"]}
TOOLS = [
    client_tool("get_weather", "Get the weather", city=TEXT, unit={"enum": ["celsius", "kelvin"]}),
    client_tool("lookup_order", "Look up the status of an order", order_id=TEXT),
    client_tool("turn_on_lights", "Turn on the lights in a room", room=TEXT),
    client_tool("block_card", "Block the user's card"),
    client_tool("set_timer", "Set a timer", minutes={"type": "integer"}),
    client_tool(
        "transfer_money",
        "Transfer money between accounts",
        amount={"type": "number"},
        to_account=ACCOUNT,
        from_account=ACCOUNT,
    ),
]


@pytest.fixture(scope="module")
def calls(engine):
    router = ToolRouter(TOOLS, {}, TextEmbeddings(engine.models, "en"), None)

    async def calls(*turns):
        messages = []
        for turn in turns:
            messages.append(Message("user", turn))
            decision = await router.replay(messages)
            messages.append(Message("assistant", decision.say or "Okay."))
        return [(call.name, *json.loads(call.arguments).values()) for call in decision.calls]

    return calls


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (["What's the weather in St. Louis today?"], ("get_weather", "St Louis", "celsius")),
        (["what is the weather in new york in kelvin"], ("get_weather", "new york", "kelvin")),
        (["The weather in Paris, no, London."], ("get_weather", "London", "celsius")),
        (["What's the weather?", "Tokyo."], ("get_weather", "celsius", "Tokyo")),
        (["Where is order four one five five?"], ("lookup_order", "4155")),
        (["The weather in Paris no my order A-10293"], ("lookup_order", "A-10293")),
        (["Not the weather, check order 77."], ("lookup_order", "77")),
        (["Turn on the kitchen lights."], ("turn_on_lights", "kitchen")),
        (["Set a timer for five minutes."], ("set_timer", 5)),
        (["I can't find it, please block my card."], ("block_card",)),
        (["Freeze my card.", "Yes please."], ("block_card",)),
        (["OK, block it.", "Sorry, can you repeat that?", "Yeah, go for it."], ("block_card",)),
        (
            ["Transfer $5 from checking.", "The second one.", "Yes."],
            ("transfer_money", 5, "checking", "savings"),
        ),
        (
            ["Transfer money from savings to checking.", "$50.25"],
            ("transfer_money", "checking", "savings", 50.25),
        ),
    ],
)
async def test_a_tool_with_only_a_description_is_called(calls, turns, expected):
    assert await calls(*turns) == [expected]


async def test_and_asks_for_both(calls):
    assert [call[1] for call in await calls("The weather in Paris and London")] == [
        "Paris",
        "London",
    ]


@pytest.mark.parametrize(
    "turns",
    [
        ["What is the capital of France?"],
        ["What's the weather in Paris? Never mind."],
        ["Don't block my card."],
        ["I do not want you to block my card."],
        ["no block my card"],
        ["Block my card, no, wait."],
        ["Block my card, but not today."],
        ["What happens if I block my card?"],
        ["How do I block my card?"],
        ["Did you block my card?"],
        ["Unblock my card."],
        ["Block it."],
        ["How do I block it?", "Yes."],
        ["Transfer $5 from checking.", "Just a second.", "Yes."],
        ["Transfer money from savings to checking.", "Just a second."],
        ["My card is blocked."],
        ["Turn off the kitchen lights."],
        ["Freeze my card.", "No."],
        ["Freeze my card.", "Yes, but only tomorrow."],
        ["Freeze my card.", "What is the capital of France?", "Yes."],
    ],
)
async def test_a_refusal_or_a_near_miss_calls_nothing(calls, turns):
    assert await calls(*turns) == []


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": 3, "required": "x"},
        {"properties": {"a": True, "b": {"$ref": "#/properties/b"}}, "required": [{}]},
        {"properties": {"id": {"pattern": "("}, "c": {"enum": [None, {}, ""]}}, "required": ["id"]},
        {"properties": {"c": {"enum": ["\\1", "("]}, "t": {"type": [[]]}}, "required": ["c", "t"]},
    ],
)
async def test_a_broken_schema_breaks_nothing(engine, schema):
    tool = Tool(ToolSpec("get_weather", "Get the weather", schema), None)
    router = ToolRouter([tool], {}, TextEmbeddings(engine.models, "en"), None)
    messages = [Message("user", "The weather at 12")]
    assert (await router.force_call(messages, await router.replay(messages))).calls


def test_chinese_corrections_and_refusals_are_understood():
    assert attempts("查一下余额，不对，查订单。")[-1].text == "查订单。"
    assert not attempts("不要冻结我的卡")[-1].clauses


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            ["no", "not", "don't", "card", "and", ",", ".", "?", "sorry", "不对", "卡", "12"]
        )
    )
)
def test_an_attempt_holds_only_words_that_were_said(pieces):
    text = " ".join(pieces)
    assert all(set(words(attempt.text)) <= set(words(text)) for attempt in attempts(text))


def test_a_slot_takes_the_words_in_its_place():
    example = "What does {word} mean?"
    assert slot_values(example, 'So what does the word "give up" mean?') == {"word": "give up"}
    assert slot_values(example, "What does it mean?") == {}
    assert slot_values(example, "What does it cost?") is None


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("Sperre meine Karte.", "yes"),
        ("Sperre meine Karte, ach, lieber doch erst morgen.", "maybe"),
        ("Sperre meine Karte. Halt, vergiss es.", "maybe"),
    ],
)
def test_words_that_may_take_an_action_back_in_another_language_need_a_yes(said, asked):
    tool = Tool(ToolSpec("block_card"), None, examples=("Sperre meine Karte",))
    assert asks_for(tool, attempts(said)[-1], "", "de") == asked
