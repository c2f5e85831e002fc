import asyncio

import pytest

from quickturn.models.translator import SourceSentence
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.live import CommitPolicy, LiveSentence, split_words
from quickturn.translation.memory.entries import Entry
from tests.translation.scripted import Scripted, service_over


async def word_by_word(service, text, source, target, glossary=None, step=2):
    sentence = LiveSentence(await service.direction(source, target, glossary))
    words, policy, phrases = split_words(text), CommitPolicy(), []
    for heard in range(2, len(words), step):
        settled, tentative = "".join(words[: heard - 1]), words[heard - 1]
        if draft := await sentence.draft(settled, tentative, Urgency.REQUEST):
            sentence.commit(count := policy.commit(draft, heard - 1, heard))
            phrases += ["".join(draft.words[:count])] * bool(count)
    return [*phrases, await sentence.finish(text, Urgency.TURN)]


@pytest.mark.parametrize(
    ("fixture", "target", "prefix", "goes_on"),
    [("translating", "de", "Der Wagen", "rot"), ("firefox", "pt", "Esse automóvel", "vermelho")],
)
def test_a_model_goes_on_from_a_prefix_whatever_the_draft(
    request, fixture, target, prefix, goes_on
):
    async def translate():
        model = await request.getfixturevalue(fixture).models.translator("en", target)
        drafts = "", f"{prefix} was blue.", "Something else"
        sources = [SourceSentence("The car is red.", draft, prefix) for draft in drafts]
        return {output.text for output in await model.translate(sources, Urgency.REQUEST)}

    request.getfixturevalue(fixture)
    [text] = asyncio.run(translate())
    assert text.startswith(prefix)
    assert goes_on in text


def test_a_committed_word_is_never_made_longer(firefox):
    async def translate():
        model = await firefox.models.translator("en", "pt")
        return await model.translate(
            [SourceSentence("Unfortunately not.", "", "Infeliz")], Urgency.REQUEST
        )

    assert not asyncio.run(translate())[0].text.removeprefix("Infeliz")[:1].isalpha()


def test_phrases_come_early_and_keep_terms_numbers_and_ids(firefox):
    memory = firefox.translation.memory
    terms = memory.create_glossary("live", [Entry("en", "pt", "moon lamp", "Lua Luz")])
    text = (
        "We sent the moon lamp to your house today, and order #A-10293 for 250 boxes is ready now."
    )
    try:
        phrases = asyncio.run(word_by_word(firefox.translation, text, "en", "pt", "live", step=1))
    finally:
        memory.delete_glossary(terms.id)
    assert len(phrases) > 1
    assert ["".join(phrases).count(kept) for kept in ("Lua Luz", "#A-10293", "250")] == [1, 1, 1]


class Continuing(Scripted):
    continues = True

    async def translate(self, sources, urgency, search):
        outputs = await super().translate(sources, urgency, search)
        assert all(o.text.startswith(s.prefix) for s, o in zip(sources, outputs, strict=True))
        return outputs


def test_only_the_last_model_of_a_pivot_is_held_to_the_prefix():
    first, second = Continuing(str), Continuing(str.title)
    service = service_over({("fr", "en"): first, ("en", "de"): second})
    text = "alpha bravo charlie delta echo foxtrot hotel india juliet kilo"
    assert "".join(asyncio.run(word_by_word(service, text, "fr", "de"))) == text.title()
    assert not any(source.prefix for source in first.asked)
    assert second.asked[-1].prefix
    assert second.asked[-1].draft


def test_a_number_that_the_model_loses_late_is_put_back():
    service = service_over({("en", "de"): Continuing(lambda text: text.replace(" 250", ""))})
    text = "Alpha bravo charlie delta echo foxtrot hotel india 250 juliet."
    assert "".join(asyncio.run(word_by_word(service, text, "en", "de"))) == text


def test_traditional_chinese_comes_out_of_a_simplified_prefix():
    simplified = "我们今天已经发货了，请你明天在家里等待这个包裹，谢谢你的订单和耐心"
    model = Continuing(lambda text: simplified[: 3 * len(text.split())])
    text = "We have shipped today so please wait at home for it"
    phrases = asyncio.run(word_by_word(service_over({("en", "zh"): model}), text, "en", "zh-TW"))
    assert len(phrases) > 1
    assert "".join(phrases).startswith("我們今天已經發貨了，請你明天在家")
