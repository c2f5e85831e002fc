import asyncio
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from quickturn.translation.messages import Options
from tests.support import SHARED_DATA, needs_shared
from tests.translation.scripted import Scripted, service_over, through

CLICK = 'Click <a href="/x">the <b>red</b> button</a> now'


def tree(markup):
    return etree.fromstring(f"<root>{markup}</root>")


def inner(markup, tag):
    return "".join(tree(markup).find(f".//{tag}").itertext())


def shouted(markup, **options):
    return through(str.upper, markup, format="html", **options).text


def test_tags_go_around_the_matching_words(translate):
    output = translate(CLICK, format="html").text
    assert re.fullmatch("(den )?roten?|vermelho", inner(output, "a/b"))
    assert re.search("Button|Knopf|Taste|Schaltfläche|botão", inner(output, "a"))
    assert not re.search("Klick|Clique|jetzt|nun|agora", inner(output, "a"))
    assert tree(output).find("a").get("href") == "/x"


def test_tags_change_places_with_their_words(firefox):
    text = "I bought a <b>blue</b> <i>car</i> yesterday."
    assert "<i>carro</i> <b>azul</b>" in firefox.translate(text, to="pt", format="html").text


def test_a_model_without_links_translates_one_sentence_and_finds_the_words():
    french = {
        "Click the red button now": "Cliquez maintenant sur le bouton rouge",
        "the red button": "le bouton rouge",
        "red": "rouge",
    }
    output = through(french.get, CLICK, target="fr", format="html").text
    assert output == 'Cliquez maintenant sur <a href="/x">le bouton <b>rouge</b></a>'


@pytest.mark.parametrize("kept", ["A-68963", "https://shop.example.com/a", "{a}"])
def test_no_tag_lands_inside_an_id_or_a_link(kept):
    output = through(
        lambda text: text.replace(" a ", " "), f"Tell <b>a</b> friend {kept} now", format="html"
    )
    assert kept in output.text


def test_a_tag_inside_an_id_stays_there():
    assert "A-<b>68963</b>" in shouted("Send order A-<b>68963</b> now")


@pytest.mark.parametrize(
    "kept",
    [
        "<script>if (a<b) say('hello')</script>",
        "<style>p > b { color: red }</style>",
        "<code>print hello</code>",
        "<pre>one\n  <b>two</b></pre>",
        '<span translate="no">big <b>box</b></span>',
        "<span class='x notranslate'>big box</span>",
        "<keep>big box</keep>",
        '<img data-rule="a > b" src=x>',
        '<img alt="big box" class="notranslate">',
        '<code><img alt="big box"></code>',
        '<x title="big box"/>',
        "<!-- a <b> note -->",
        '<x id="1"/>',
        "&unknown;",
    ],
)
def test_what_is_not_prose_is_untouched(kept):
    assert shouted(f"<p>take {kept} home</p>", ignore_tags=("KEEP",)) == f"<p>TAKE {kept} HOME</p>"


def test_attributes_that_people_read_are_translated():
    markup = (
        "<p title='a note. two notes'>see <a href=/a title=\"our shop\">this</a></p><img alt=car>"
    )
    assert shouted(markup) == (
        '<p title="A NOTE. TWO NOTES">SEE <a href=/a title="OUR SHOP">THIS</a></p><img alt="CAR">'
    )


def test_a_picture_alone_shows_its_language_and_its_translation_stays_text():
    service = service_over({("en", "de"): Scripted(lambda _: 'Ein "rotes" Auto vor dem Haus')})
    markup = '<img alt="A red car in front of the house">'
    [found] = asyncio.run(service.translate([markup], Options("de", format="html")))
    assert found.text == '<img alt="Ein &quot;rotes&quot; Auto vor dem Haus">'
    assert (found.source, found.model) == ("en", "scripted")


def test_a_link_that_shows_its_address_wraps_just_that():
    link = '<a href="/x">https://x.com/a.b</a>'
    assert shouted(f"it is at {link}.") == f"IT IS AT {link}."


def test_entities_are_read_as_text_and_written_as_they_were():
    assert shouted("tom &amp; co &lt;3 &copy; caf&eacute; x") == "TOM &amp; CO &lt;3 &copy; CAFÉ X"


def test_what_a_model_writes_stays_text():
    output = through(lambda _: "<i>eins</i> & zwei", "one and two more", format="html").text
    assert output == "&lt;i&gt;eins&lt;/i&gt; &amp; zwei"


def test_fields_of_an_xml_record_are_translated_apart():
    asked = []
    markup = "<item><name>Red shoes for men</name><note>They are <x>very</x> cheap</note></item>"
    through(lambda text: asked.append(text) or text, markup, format="html")
    assert asked[:2] == ["Red shoes for men", "They are very cheap"]


def test_an_element_may_span_sentences():
    markup = "one cat <b>sat here. Two <i>dogs</i> ran. Three birds</b> flew off."
    assert shouted(markup) == re.sub(r"(?<![</])\b\w+", lambda word: word[0].upper(), markup)


TEXTS = st.sampled_from(["red ", "car", ". Go ", " ", "&amp;", "<br/>", "<x/>", "12 ", "😊", "\n"])
MARKUP = st.recursive(
    TEXTS,
    lambda children: st.builds(
        lambda tag, parts: f"<{tag}>{''.join(parts)}</{tag}>",
        st.sampled_from(["b", "i", "a", "p", "code", "g"]),
        st.lists(children, max_size=5),
    ),
    max_leaves=16,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(MARKUP, max_size=4).map("".join), st.sampled_from([1, -1]))
def test_valid_markup_stays_valid_with_every_tag_in_any_word_order(markup, order):
    output = through(lambda text: " ".join(text.split()[::order]), markup, format="html").text
    assert sorted(e.tag for e in tree(output).iter()) == sorted(e.tag for e in tree(markup).iter())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            ["<b>", "</b>", "<p>", "</i>", "<i>", "<code>", "<", "<a b='", "go ", "&", "<!--"]
        ),
        max_size=12,
    )
)
def test_broken_markup_loses_no_word_and_no_tag(parts):
    markup = "".join(parts)
    output = through(str, markup, format="html").text
    assert output.lower().count("go") == markup.count("go")
    assert sorted(re.findall(r"</?\w+>", output)) == sorted(re.findall(r"</?\w+>", markup))


def test_deep_nesting_is_translated():
    markup = "<span>" * 3000 + "go home now" + "</span>" * 3000
    assert shouted(markup) == markup.replace("go home now", "GO HOME NOW")


@needs_shared
def test_a_real_page_keeps_its_tags(firefox):
    page = (SHARED_DATA / "formats" / "html" / "mdn-beginner.html").read_text(encoding="utf-8")
    output = firefox.translate(page, to="pt", format="html").text
    tag = re.compile('<(?:(?! alt=")[^>])+')  # up to its `alt`, which is translated
    assert sorted(tag.findall(output)) == sorted(tag.findall(page))
    assert re.search('alt="[^"]*raposa', output)
    assert "comunidade" in output
