from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.documents.formats.inline import Inline, TaggedParagraph, Wrapper
from quickturn.documents.formats.subtitles import distribute
from quickturn.text.lines import unbreakable_chunks

BOLD, LINK = Wrapper("bold"), Wrapper("link", is_link=True)
quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)
texts = st.text("ab 好。<&\t(", max_size=8)
paragraphs = st.lists(
    st.tuples(
        st.sampled_from(["text", "text", "atom", "break", "marker"]),
        texts,
        st.sampled_from([(), (BOLD,), (LINK,), (LINK, BOLD)]),
    ),
    max_size=10,
).map(
    lambda drawn: [
        Inline(kind, text, path) if kind == "text" else Inline(kind, "", path, index)
        for index, (kind, text, path) in enumerate([*drawn, ("text", "a", ())])
    ]
)


def carried(pieces, kinds=("atom", "break", "marker")):
    return [piece for piece in pieces if piece.kind in kinds]


@quick
@given(paragraphs)
def test_an_unchanged_passage_gives_the_paragraph_back(pieces):
    inline = TaggedParagraph(pieces)
    restored = inline.restore(inline.passage)
    assert "".join(p.text for p in restored).split() == "".join(p.text for p in pieces).split()
    assert carried(restored, ["marker"]) == carried(pieces, ["marker"])
    assert carried(restored, ["atom", "break"]) == carried(pieces, ["atom", "break"])


@quick
@given(paragraphs, st.data())
def test_nothing_is_lost_or_doubled_whatever_comes_back(pieces, data):
    inline = TaggedParagraph(pieces)
    tags = [f'<{name} id="{n}">' for name in ("span", "img") for n in range(6)]
    markup = "".join(data.draw(st.lists(st.sampled_from([*tags, "</span>", "word "]))))
    restored = inline.restore(markup)
    assert sorted(p.value for p in carried(restored)) == [p.value for p in carried(pieces)]
    assert carried(restored, ["marker"]) == carried(pieces, ["marker"])


def test_a_marker_is_hidden_from_the_model_and_follows_its_word():
    note = Inline("marker", value="note")
    inline = TaggedParagraph([Inline("text", "The red"), note, Inline("text", " door")])
    assert inline.passage == 'The <span id="0">red</span> door'
    assert inline.restore('A porta <span id="0">vermelha</span>')[-1] == note


def test_a_link_that_got_no_words_keeps_its_own():
    inline = TaggedParagraph([Inline("text", "Log "), Inline("text", "in", (LINK,))])
    assert inline.restore('Entrar<span id="0"></span>')[-1] == Inline("text", "in", (LINK,))


@quick
@given(st.lists(texts, max_size=8), st.lists(st.integers(0, 40), min_size=1, max_size=5))
def test_distributing_keeps_every_letter_in_order(parts, weights):
    weights[-1] += 1
    assert "".join(unbreakable_chunks("".join(parts))) == "".join(parts)
    shares = distribute([Inline("text", part) for part in parts], weights)
    assert len(shares) == len(weights)
    assert "".join(piece.text for share in shares for piece in share) == "".join(parts)
