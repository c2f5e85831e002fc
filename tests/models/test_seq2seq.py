"""What both families promise, on their real models."""

import pytest

from quickturn.models.samples import ENGLISH
from quickturn.models.seq2seq import EncodedBatch
from quickturn.models.translator import SearchOptions, SourceSentence
from quickturn.runtime.errors import LimitError
from quickturn.runtime.scheduler import Urgency

LONG = "She asked " + ", and then ".join(text[:-1].lower() for text in ENGLISH[13:16]) + "."
TEXTS = [*ENGLISH[:7], "Ask Gwendolyn Okonkwo about 48213.", LONG, "Yes", ENGLISH[1]]


@pytest.fixture(params=[("translating", "de"), ("firefox", "pt")], ids=["t5", "firefox"])
def family(request):
    return request.getfixturevalue(request.param[0]), request.param[1]


@pytest.fixture
async def translator(family):
    return await family[0].models.translator("en", family[1])


async def run(translator, sources, **search):
    sources = [SourceSentence(source) if isinstance(source, str) else source for source in sources]
    return await translator.translate(sources, Urgency.REQUEST, SearchOptions(**search))


@pytest.mark.parametrize("search", [{}, {"beam": 3, "alternatives": 2, "align": True}])
async def test_batch_mates_never_change_a_result(translator, search):
    texts = TEXTS[5:] if search else TEXTS
    alone = [(await run(translator, [text], **search))[0] for text in texts]
    assert await run(translator, texts, **search) == alone
    assert await run(translator, texts[::-1] * 2, **search) == alone[::-1] * 2


async def test_no_draft_changes_a_result(translator):
    plain = await run(translator, TEXTS)
    right = [output.text for output in plain]
    edited = [text.replace(" ", " blue ", 2) for text in right]
    for drafts in right, edited, right[::-1], [text[:20] for text in right[:5]] + [""] * 6:
        assert await run(translator, map(SourceSentence, TEXTS, drafts)) == plain


async def test_a_right_draft_saves_most_steps(translator, monkeypatch):
    steps, scores = [], EncodedBatch.scores
    monkeypatch.setattr(EncodedBatch, "scores", lambda *call: steps.append(1) or scores(*call))
    [plain] = await run(translator, [LONG])
    without = len(steps)
    await run(translator, [SourceSentence(LONG, plain.text)])
    assert len(steps) - without < without / 4


async def test_alternatives_are_distinct_translations(translator):
    [output] = await run(translator, [ENGLISH[4]], alternatives=3)
    assert len({output.text, *output.alternatives}) == 4
    assert all("blau" in text.lower() or "azul" in text for text in output.alternatives)


async def test_links_follow_words_that_move(translator):
    text = "Yesterday  Maria bought the red car in Lisbon."
    [output] = await run(translator, [text], align=True)

    def linked(word):
        span = range(text.index(word), text.index(word) + len(word))
        targets = (link.target for link in output.links if link.source.start in span)
        return "".join(output.text[target.start : target.stop] for target in targets)

    assert linked("Maria") == "Maria"
    assert linked("red") in ("rote", "vermelho")
    assert linked("Lisbon") in ("Lissabon", "Lisboa")


async def test_a_loop_is_stopped_and_reported(translator):
    [output] = await run(translator, ["no " * 100])
    assert output.runaway
    assert len(output.text) < 100


async def test_nothing_in_is_nothing_out(translator):
    assert await run(translator, []) == []
    outputs = await run(translator, ["", " ", "\u200b", "Yes"], align=True, beam=2)
    assert [bool(output.text) for output in outputs] == [False, False, False, True]


async def test_it_says_what_it_can_take(translator):
    assert translator.knows("é")
    assert not translator.knows("好")
    assert translator.fits(LONG)
    assert not translator.fits("word " * 200)
    with pytest.raises(LimitError, match="512 tokens"):
        await run(translator, ["word " * 600])
