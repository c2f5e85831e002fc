import asyncio
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import pytest

from quickturn.runtime.errors import InputError, LimitError, ModelError
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.memory import Entry
from quickturn.translation.messages import MAX_CHARACTERS, Fact, Options, Part
from quickturn.translation.service import STREAM_AHEAD
from tests.translation.scripted import Scripted, service_over

GERMAN = Options("de", "en")
LONG = " ".join(f"This is sentence {number}." for number in range(100))


@pytest.fixture
def model():
    return Scripted(str.upper)


@pytest.fixture
def service(model, tmp_path):
    service = service_over({("en", "de"): model}, home=tmp_path)
    yield service
    service.close()


async def one(service, text, **options):
    return (await service.translate([text], Options("de", "en", **options)))[0]


async def test_the_engine_takes_a_text_or_a_list_on_any_loop(translating):
    single = await translating.atranslate("The house is red.", to="de")
    assert (single.text, single.source) == ("Das Haus ist rot.", "en")
    listed = translating.translate(["The house is red.", "", "👍"], to="de", source="en")
    assert [result.text for result in listed] == [single.text, "", "👍"]
    assert single.confidence > 0.9 and listed[0].confidence is None


def test_alternatives_differ_and_are_protected_too(firefox):
    result = firefox.translate("We will send {item} soon. Is that fine?", to="pt", alternatives=2)
    assert result.alternatives and result.text not in result.alternatives
    assert all(other.count("{item}") == 1 for other in result.alternatives)


async def test_the_cache_is_apart_for_each_owner_and_search_and_can_be_skipped(service, model):
    for options in ({}, {}, {"owner": "b"}, {"beam": 2}, {"cache": False}):
        assert (await one(service, "We ship it today.", **options)).text == "WE SHIP IT TODAY."
    assert len(model.asked) == 4


async def test_a_correction_wins_at_once_over_a_cached_phrase(service):
    text = "We ship it today. Is that all right?"
    await one(service, text)
    service.memory.remember("en", "de", "We ship it today.", "Wir versenden heute.")
    assert (await one(service, text)).text == "Wir versenden heute. IS THAT ALL RIGHT?"
    service.memory.remember("en", "de", text, "Heute, ja?")
    result = await one(service, f" {text}\n")
    assert (result.text, result.model) == (" Heute, ja?\n", "memory")


async def test_a_remembered_phrase_stays_text_in_markup(service):
    service.memory.remember("en", "de", "Q & A", "<F> & A")
    assert (await one(service, "Q &amp; A", format="html")).text == "&lt;F&gt; &amp; A"


async def test_a_glossary_change_applies_at_once_but_not_inside_a_link(service):
    text = "Put the cart at https://x.com/cart now"
    shop = service.memory.create_glossary("shop", [Entry("en", "de", "cart", "Korb")])
    first = await one(service, text, glossary="shop")
    assert first.text == "PUT THE Korb AT https://x.com/cart NOW"
    service.memory.edit_glossary(shop.id, add=[Entry("en", "de", "cart", "Wagen")])
    assert "Wagen" in (await one(service, text, glossary="shop")).text


def test_real_models_use_the_glossary(translate, translating, firefox):
    terms = [Entry("en", code, "gift box", "Zauberkiste") for code in ("de", "pt")]
    memory = translating.translation.memory
    glossary = memory.create_glossary("gifts", terms, "gift shop")
    output = translate("Your gift box arrives tomorrow.", glossary=glossary.id, owner="gift shop")
    memory.delete_glossary(glossary.id, "gift shop")
    assert "Zauberkiste" in output.text and "arrives" not in output.text


async def test_identical_requests_are_computed_once_and_outlive_a_cancelled_one(service, model):
    model.gate.clear()
    first, second = (asyncio.create_task(one(service, "We ship it today.")) for _ in range(2))
    await model.until_asked(1)
    first.cancel()
    await asyncio.wait([first])
    model.gate.set()
    assert (await second).text == "WE SHIP IT TODAY."
    assert (len(model.asked), model.cancelled) == (1, [])


async def test_a_failure_reaches_the_caller_and_is_not_remembered(service, model):
    def broken(_):
        raise ModelError("The model is gone.")

    model.script = broken
    with pytest.raises(ModelError, match="gone"):
        await one(service, LONG)
    model.script = str.upper
    assert (await one(service, LONG)).text == LONG.upper()


async def test_short_text_takes_the_fast_lane_even_if_bulk_has_the_same_sentence(service, model):
    model.gate.clear()
    bulk = asyncio.create_task(one(service, LONG))
    await model.until_asked(100)
    short = asyncio.create_task(one(service, "This is sentence 99."))
    await model.until_asked(101)
    model.gate.set()
    await asyncio.gather(bulk, short)
    assert model.urgencies == [Urgency.BULK] * 100 + [Urgency.REQUEST]


async def test_a_stream_has_facts_before_any_model_then_parts_then_the_whole(service, model):
    text = "Order #A-10293 costs $1,299.50 on March 5.\n+86 138 0013 8000\nPay 20 USD at x.com/a "
    model.gate.clear()
    events = service.stream(text, GERMAN)
    facts = [await anext(events) for _ in range(6)]
    assert [(fact.kind, fact.text) for fact in facts] == [
        ("id", "#A-10293"),
        ("amount", "$1,299.50"),
        ("date", "March 5"),
        ("phone", "+86 138 0013 8000"),
        ("amount", "20 USD"),
        ("link", "x.com/a"),
    ]
    assert all(text.startswith(fact.text, fact.start) for fact in facts)
    model.gate.set()
    *parts, whole = [event async for event in events]
    assert len(parts) > 1 and all(isinstance(part, Part) for part in parts)
    assert "".join(part.text for part in parts) == whole.text == (await one(service, text)).text


async def test_facts_in_markup_come_from_its_text(service):
    markup = '<a href="https://x.com/9">订单</a>共<b>88元</b>'
    events = service.stream(markup, Options("de", "en", format="html"))
    facts = [event async for event in events if isinstance(event, Fact)]
    assert facts == [Fact("amount", "88元", markup.index("88"))]


async def test_closing_a_stream_stops_its_work(service, model):
    async with aclosing(service.stream(LONG, GERMAN)) as events:
        assert await anext(events) == Part("THIS IS SENTENCE 0.")
    others = asyncio.all_tasks() - {asyncio.current_task()}
    await asyncio.gather(*others, return_exceptions=True)
    assert len(model.asked) <= STREAM_AHEAD + 1


async def test_typing_reuses_sentences_offers_drafts_and_fills_no_cache(service, model):
    typing = service.typing(GERMAN)
    await typing.edit("We ship it today. Is that all")
    result = await typing.edit("We ship it today. Is that all right?")
    assert result.text == "WE SHIP IT TODAY. IS THAT ALL RIGHT?"
    assert [(s.text, s.draft) for s in model.asked[2:]] == [("Is that all right?", "IS THAT ALL")]
    await one(service, "Is that all")
    assert model.texts.count("Is that all") == 2


async def test_a_newer_edit_supersedes_an_older_one(service, model):
    typing = service.typing(GERMAN)
    model.gate.clear()
    older = asyncio.create_task(typing.edit("We ship it"))
    await model.until_asked(1)
    newer = asyncio.create_task(typing.edit("We ship it today"))
    await model.until_asked(2)
    model.gate.set()
    assert (await newer).text == "WE SHIP IT TODAY"
    assert older.cancelled()


async def test_typing_ends_where_one_request_would(firefox):
    text, options = "We ship order #A-10293 today. It costs $25.", Options("pt", "en", cache=False)
    typing = firefox.translation.typing(options)
    typed = [await typing.edit(text[:end]) for end in range(len(text) + 1)]
    assert typed[-1] == (await firefox.translation.translate([text], options))[0]


@pytest.mark.parametrize(
    ("text", "options", "error", "cause"),
    [
        (MAX_CHARACTERS + 1, {}, LimitError, "5,000,000 characters"),
        ("Hi", {"beam": 0}, LimitError, "beam"),
        ("Hi", {"alternatives": 99}, LimitError, "alternatives"),
        ("Hi", {"format": "pdf"}, InputError, "format"),
        ("Hi", {"glossary": "none such"}, InputError, "no glossary"),
        ("Hi \ud83d", {}, InputError, "character 4"),
        (None, {}, InputError, "string"),
    ],
    ids=["size", "beam", "alternatives", "format", "glossary", "surrogate", "type"],
)
async def test_bad_input_is_refused_with_its_cause(service, model, text, options, error, cause):
    with pytest.raises(error, match=cause):
        await one(service, "a" * text if isinstance(text, int) else text, **options)
    assert not model.asked


def test_text_and_html_need_neither_routing_nor_the_documents_libraries():
    code = (
        "import sys, quickturn.translation.memory.files;"
        "from tests.translation.scripted import through;"
        "through(str, 'It costs 5 euros.'); through(str, 'A <b>red</b> hat.', format='html');"
        "print(*sys.modules)"
    )
    root = Path(__file__).parents[2]
    imported = subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()
    assert not {"quickturn.routing", "lxml", "openpyxl"} & set(imported)
