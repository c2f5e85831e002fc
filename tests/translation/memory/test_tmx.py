import pytest

from quickturn.runtime.errors import InputError
from quickturn.translation.memory import Entry
from quickturn.translation.memory.files import read_file
from tests.support import SHARED_DATA, needs_shared


def unit(**segments):
    variants = (
        f'<tuv xml:lang="{code.replace("_", "-")}"><seg>{text}</seg></tuv>'
        for code, text in segments.items()
    )
    return f"<tu>{''.join(variants)}</tu>"


@pytest.fixture
def tmx(tmp_path):
    def tmx(*units, doctype="", encoding="UTF-8", source="EN-US"):
        top = f'<?xml version="1.0" encoding="{encoding}"?>{doctype}<tmx version="1.4">'
        lines = [f'{top}<header srclang="{source}"/><body>', *units, "</body></tmx>"]
        (tmp_path / "in.tmx").write_bytes("\n".join(lines).encode(encoding))
        return tmp_path / "in.tmx"

    return tmx


@needs_shared
def test_published_memory_is_read_whole():
    path = SHARED_DATA / "formats" / "tmx" / "tico19-en-zh.tmx"
    reading = read_file(path)
    assert (len(reading.entries), reading.notes) == (300, [])
    assert reading.entries[2] == Entry("en", "zh-Hans", "and along with a fever", "并伴有发热症状")


@pytest.mark.parametrize("encoding", ["UTF-8", "UTF-16", "GBK"])
def test_declared_encoding_and_source_language_are_honoured(tmx, encoding):
    path = tmx(unit(zh_CN="退款", en_US="refund"), encoding=encoding)
    assert read_file(path).entries == [Entry("en", "zh-Hans", "refund", "退款")]
    assert read_file(path, "zh").entries == [Entry("zh-Hans", "en-US", "退款", "refund")]


def test_many_languages_give_many_pairs_unless_one_is_asked_for(tmx):
    path = tmx(unit(en="a", de="b", fr="c"), unit(en="d", fr="e"), source="*all*")
    assert [entry.translation for entry in read_file(path).entries] == ["b", "c", "e"]
    reading = read_file(path, target="de")
    assert reading.entries == [Entry("en", "de", "a", "b")]
    assert reading.notes == ["Skipped 1 without both languages."]


def test_later_translation_wins_and_is_reported(tmx):
    reading = read_file(tmx(unit(en="a", de="old"), unit(en="a", de="new")))
    assert [entry.translation for entry in reading.entries] == ["new"]
    assert "Skipped 1 replaced" in reading.notes[0]


def test_formatting_is_dropped_and_placeholders_are_kept(tmx):
    text = '<bpt i="1">&lt;b></bpt>Hi<ept i="1">&lt;/b></ept><!-- c --> <ph>{0}</ph> <hi>&amp;</hi>'
    assert read_file(tmx(unit(en=text, de="x"))).entries[0].text == "Hi {0} &"


def test_outside_dtd_is_never_read(tmx, tmp_path):
    (tmp_path / "tmx14.dtd").write_text('<!ENTITY word "outside">')
    doctype = f'<!DOCTYPE tmx SYSTEM "{(tmp_path / "tmx14.dtd").as_uri()}">'
    assert len(read_file(tmx(unit(en="a", de="b"), doctype=doctype)).entries) == 1
    with pytest.raises(InputError, match=r"Line 2: .*word"):
        read_file(tmx(unit(en="&word;", de="b"), doctype=doctype))


@pytest.mark.parametrize("value", ['"inside"', 'SYSTEM "words.txt"'])
def test_declared_entities_are_refused(tmx, value):
    with pytest.raises(InputError, match="declares XML entities"):
        read_file(tmx(unit(en="&e;", de="b"), doctype=f"<!DOCTYPE tmx [<!ENTITY e {value}>]>"))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (unit(en="a", de=""), "translation is empty"),
        (unit(en="a", klingon="b"), "not a language code"),
        (unit(en="a & b", de="c"), "not valid XML"),
        (unit(en="a&nbsp;b", de="c"), "nbsp"),
        ("<tu><tuv><seg>a</seg></tuv></tu>", "no xml:lang"),
    ],
)
def test_bad_unit_is_named_by_line(tmx, bad, cause):
    with pytest.raises(InputError, match=f"Line 70003: .*{cause}"):
        read_file(tmx(unit(en="x", de="y") + "\n" * 70_000, bad))


def test_other_xml_is_refused(tmp_path):
    (tmp_path / "in.tmx").write_text("<xliff/>")
    with pytest.raises(InputError, match="not TMX"):
        read_file(tmp_path / "in.tmx")
