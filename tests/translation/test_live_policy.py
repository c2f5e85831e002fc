from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.translation.live import (
    MAX_WORDS,
    CommitPolicy,
    LiveDraft,
    rest_of,
    sentence_end,
    split_words,
)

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
