"""Translating a sentence while it is still being said."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.models.translator import SourceSentence
from quickturn.runtime.scheduler import Urgency
from quickturn.translation.live import (
    MAX_WORDS,
    CommitPolicy,
    LiveDraft,
    LiveSentence,
    rest_of,
    sentence_end,
    split_words,
)
from quickturn.translation.memory.entries import Entry
from tests.translation.scripted import Scripted, service_over

quick = settings(derandomize=True, max_examples=60, deadline=None)
texts = st.lists(
    st.sampled_from([" Haus", " der", ",", ".", " 1", "500", "你好", "，", " X11", " ?", "ที่"])
).map("".join)


def committed(policy, *drafts):
    """Each draft is a whole translation, and how many source words were settled and heard."""
    shown, phrases = "", []
    for text, settled, heard in drafts:
        words = split_words(text[len(shown) :])
        phrase = "".join(words[: policy.commit(LiveDraft(words, len(words)), settled, heard)])
        shown += phrase
        phrases.append(phrase)
    return phrases


def test_only_what_two_drafts_agree_on_is_committed():
    first, second = (
        "Wir haben Ihre Bestellung erhalten.",
        "Wir haben Ihre Bestellung heute versandt.",
    )
    assert committed(CommitPolicy(), (first, 4, 4), (second, 6, 6)) == [
        "",
        "Wir haben Ihre Bestellung",
    ]


def test_drafts_of_nearly_the_same_source_do_not_count_as_agreement():
    text = "Wir haben Ihre Bestellung erhalten."
    assert committed(CommitPolicy(), (text, 4, 4), (text, 5, 5)) == ["", ""]


def test_the_translation_of_tentative_words_waits():
    text = "Wir haben Ihre Bestellung heute versandt."
    assert committed(CommitPolicy(), (text, 0, 4), (text, 1, 6)) == ["", ""]


def test_a_phrase_does_not_end_on_an_article_or_a_figure():
    text = "Wir liefern morgen an die 20 Kunden."
    assert committed(CommitPolicy(), (text, 4, 4), (text, 7, 7))[1] == "Wir liefern morgen"


def test_a_pause_commits_every_word_and_leaves_the_sentence_open():
    assert CommitPolicy().commit_in_pause(LiveDraft(["Es", " ist", " da", "."], safe=4)) == 3


def test_wait_k_needs_no_agreement_and_stays_behind():
    text = "Eins zwei drei vier sieben zehn zwölf hundert"
    assert committed(CommitPolicy(wait_k=5), (text, 8, 8)) == ["Eins zwei drei vier"]


def test_a_sentence_ends_where_the_next_begins():
    assert sentence_end("It is here. We", " ship", "en", drafted=True) == len("It is here.")
    assert sentence_end("Please ask Dr.", " Lee", "en", drafted=True) == 0
    assert sentence_end("你好。我们", "", "zh", drafted=True) == 3


def test_a_translator_without_drafts_gets_a_clause_at_a_time():
    clause = "If the parcel has not arrived by next Friday,"
    assert sentence_end(clause + " call", "", "en", drafted=True) == 0
    assert sentence_end(clause + " call", "", "en", drafted=False) == len(clause)


def test_speech_without_punctuation_is_still_cut():
    assert sentence_end(" word" * 100, "", "en", drafted=True) == len(" word") * MAX_WORDS


def test_another_wording_is_joined_after_what_was_shown():
    assert rest_of("We sent your order on Monday.", "We have sent your order") == " on Monday."


def test_joining_repeats_words_sooner_than_lose_a_number():
    assert "42" in rest_of("All 42 boxes of tea are ready now.", "All boxes of tea are")


@quick
@given(texts)
def test_words_join_back_into_their_text(text):
    assert "".join(split_words(text)) == text


@quick
@given(texts, texts, st.booleans())
def test_a_sentence_never_ends_in_tentative_text(settled, tentative, drafted):
    assert 0 <= sentence_end(settled, tentative, "de", drafted=drafted) <= len(settled)


@quick
@given(st.lists(st.tuples(texts, st.integers(0, 9), st.integers(0, 4))), st.none() | st.just(2))
def test_nothing_unsafe_is_committed_and_never_the_last_word(steps, wait_k):
    policy = CommitPolicy(wait_k)
    for heard, (text, safe, tentative) in enumerate(steps):
        words = split_words(text)
        count = policy.commit(LiveDraft(words, safe), 2 * heard, 2 * heard + tentative)
        assert 0 <= count <= max(min(safe, len(words) - 1), 0)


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
