"""JSON, YAML, PO and XLIFF."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from quickturn.documents.formats import OutputOptions, open_file
from quickturn.runtime.errors import InputError
from tests.documents.formats.samples import translated

quick = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def shout(passage):
    """Capitals, but for what the translator itself protects."""
    if branch := re.fullmatch(r"(\{n, plural, \S+ \{)(.*)\}\}", passage, re.DOTALL):
        return f"{branch[1]}{shout(branch[2])}}}}}"
    kept = r"(<[^>]*>|&#?\w+;|\{+[^{}]*\}+|%\(\w+\)[sd])"
    return re.sub(rf"{kept}|.", lambda m: m[1] or m[0].upper(), passage)


def rewrite(text, name, change=shout, target="pt", **fields):
    document = open_file(text.encode(), name, target=target, **fields)
    output = OutputOptions(target, document.suffixes[0])
    return document.write(list(map(change, document.passages)), output).decode(), document


def message(text, change=shout, **fields):
    result, document = rewrite(json.dumps({"key": text}), "a.json", change, **fields)
    return json.loads(result)["key"], [item.kind for item in document.reported]


@pytest.mark.parametrize(
    "syntax",
    [
        "{name}", "{{ count | money }}", "%{count}", "%(name)s", "%s", "%1$d", "%.2f", "%<n>d",
        "%count%", "$t(shop.name)", "@:shop.name", ":attribute", "$user$", "${a}", "%b", "&copy;",
        "{n, number, ::currency/usd}", "<br/>", "<code>npm i</code>", "<i></i>", "|", "{% if a %}",
        "[name]",
    ],
)  # fmt: skip
def test_no_placeholder_is_translated(syntax):
    assert message(f"see {syntax} now") == (f"SEE {syntax} NOW", [])


def test_tags_go_around_their_words_and_keep_their_attributes():
    text = 'Log in <a href="{{ url }}">here</a>, <0>100% free</0> & more'
    assert message(text)[0] == 'LOG IN <a href="{{ url }}">HERE</a>, <0>100% FREE</0> & MORE'


def test_each_branch_of_an_icu_message_is_translated():
    text = "{who} has {n, plural, =0 {no file} other {# {k, select, a {new} other {old}} files}}"
    assert message(text)[0] == (
        "{who} HAS {n, plural, =0 {NO FILE} other {# {k, select, a {NEW} other {OLD}} FILES}}"
    )


def test_the_words_around_one_icu_argument_are_translated_with_each_branch():
    text = "Delete {n, plural, one {this file} other {these files}}?"
    assert message(text)[0] == "{n, plural, one {DELETE THIS FILE?} other {DELETE THESE FILES?}}"
    assert message(text, lambda passage: passage)[0] == text


def test_markdown_s_links_and_bold_go_around_their_words():
    text = "See the [size guide]({{ url }}) for **more** help"
    result, document = rewrite(json.dumps([text]), "a.json")
    assert json.loads(result) == ["SEE THE [SIZE GUIDE]({{ url }}) FOR **MORE** HELP"]
    assert not set("[]*") & set(document.passages[0])


@pytest.mark.parametrize("setting", ["ltr", "t:shop.name", "MMM d, yyyy", "D MMMM YYYY h:mm a"])
def test_a_setting_among_messages_is_not_translated(setting):
    assert message(setting, lambda _: "other") == (setting, [])


def test_a_key_that_is_also_the_code_of_another_language_stays():
    result, _ = rewrite('{"id": {"a": "Card"}}', "a.json", source="en")
    assert json.loads(result) == {"id": {"a": "CARD"}}


def test_yes_and_no_are_labels_in_yaml():
    assert rewrite("a: Yes\nb: true\n", "a.yml")[0] == 'a: "YES"\nb: true\n'


@pytest.mark.parametrize(("other", "passages"), [("Hat", ["Sale", "Hat"]), ("Chapéu", [])])
def test_xliff_whose_targets_are_all_copies_is_translated(other, passages):
    unit = "<trans-unit><source><![CDATA[{}]]></source><target>{}</target></trans-unit>"
    units = unit.format("Sale", "Sale") + unit.format("Hat", other)
    text = f'<xliff version="1.2"><file target-language="pt"><body>{units}</body></file></xliff>'
    assert rewrite(text, "a.xlf")[1].passages == passages


def test_a_counted_noun_is_translated_with_a_number_of_its_form():
    texts = ["{n} {n, plural, one {file} other {{n} of {m}}}", "See {{ count }} files"]
    result, document = rewrite(json.dumps(texts), "a.json")
    assert json.loads(result) == [
        "{n} {n, plural, one {FILE} other {{n} OF {m}}}",
        "SEE {{ count }} FILES",
    ]
    assert document.passages == [
        "{n, plural, one {# file}}",
        "{n, plural, other {# of {m}}}",
        "{n, plural, other {See # files}}",
    ]


@pytest.mark.parametrize("wrong", ["Olá", "Olá {nome}", "Olá {name} {", "Olá {name} %s"])
def test_a_translation_with_other_placeholders_is_not_written(wrong):
    assert message("Hello {name}", lambda _: wrong) == ("Hello {name}", ["untranslated"])


def test_an_apostrophe_never_quotes_an_argument():
    assert message("The {name}", lambda _: "L'{name}")[0] == "L’{name}"


def swap(passage):
    return '<img id="1"> de <img id="0">'


def test_placeholders_without_names_keep_their_order_or_get_numbers():
    assert message("%s has %d", swap) == ("%s de %d", ["in_doubt"])
    result, _ = rewrite('#, c-format\nmsgid "%s has %d"\nmsgstr ""\n', "a.po", swap)
    assert 'msgstr "%2$d de %1$s"' in result


def test_a_menu_s_shortcuts_stay_out_of_its_words():
    labels = json.dumps(["&File", "&Edit", "Save &As...", "E&xit", "R&D"])
    result, document = rewrite(labels, "a.json")
    assert json.loads(result) == ["&FILE", "&EDIT", "S&AVE AS...", "E&XIT", "R&D"]
    assert document.passages[:4] == ["File", "Edit", "Save As...", "Exit"]
    assert json.loads(rewrite(labels, "a.json", lambda _: "文件", "zh-Hans")[0])[0] == "文件(&F)"


TREES = st.recursive(
    st.text("aé中😀 :#'\"\\\n-,1/*", max_size=8) | st.integers() | st.booleans() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text('kq中:. "', min_size=1, max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


def upper(value):
    if isinstance(value, dict):
        return {key: upper(child) for key, child in value.items()}
    if isinstance(value, list):
        return list(map(upper, value))
    return value.upper() if isinstance(value, str) and ":a" not in value else value


@quick
@given(TREES, st.sampled_from([None, "'", '"', "|", ">"]), st.booleans())
def test_only_the_strings_of_a_tree_change(tree, style, flag):
    tree = {"root": tree}
    assert json.loads(rewrite(json.dumps(tree, ensure_ascii=flag), "a.json")[0]) == upper(tree)
    text = yaml.safe_dump(tree, default_style=style, default_flow_style=flag, allow_unicode=True)
    assert yaml.safe_load(rewrite(text, "a.yml")[0]) == upper(tree)


def test_json_keeps_its_comments_and_the_notes_on_its_messages():
    text = '/* a "b" */\n{\n\t"a": {"message": "Hi", "description": "Said first"}, // c\n}\n'
    assert rewrite(text, "a.json")[0] == text.replace("Hi", "HI")


RAILS = """# The shop
en:
  base: &base
    name: &name 'Café name'  # short
    order:
    - :day
    - 5
    - true
  files:
    <<: *base
    one: One file
    other: |
      %{count} files

  last: *name
"""


def test_yaml_keeps_comments_and_aliases_and_gets_the_target_s_key_and_plurals():
    result, document = rewrite(RAILS.replace("\n", "\r\n"), "a.yml", target="ru", locale="ru-RU")
    tree = yaml.safe_load(result)["ru-RU"]
    assert (tree["last"], tree["base"]["order"]) == ("CAFÉ NAME", [":day", 5, True])
    assert [tree["files"][form] for form in ("few", "many", "other")] == ["%{count} FILES\n"] * 3
    assert "# short" in result
    assert "{n, plural, few {# files" in "".join(document.passages)


@pytest.mark.parametrize("name", ["a.json", "a.yml"])
def test_an_existing_translation_is_kept_with_the_keys_that_only_it_has(name):
    dump = json.dumps if name == "a.json" else yaml.safe_dump
    source = dump({"en": {"a": "One", "b": {"c": "Two", "d": "Three"}}})
    existing = dump({"pt": {"a": "", "b": {"c": "Dois", "old": {"e": ["Velho"]}}}})
    result, document = rewrite(source, name, existing=existing)
    assert yaml.safe_load(result) == {
        "pt": {"a": "ONE", "b": {"c": "Dois", "d": "THREE", "old": {"e": ["Velho"]}}}
    }
    assert (document.passages, document.kept_texts) == (["One", "Three"], ["Two"])


PO = r"""# The shop
#, fuzzy
msgid ""
msgstr ""
"Language: {}\n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: cart.py:1
msgctxt "button"
msgid "Buy"
msgstr "{}"

#, fuzzy
#~ msgid "Old"
#~ msgstr "Velho"

#, python-format
msgid "One file in \"%(folder)s\"\n"
msgid_plural ""
"%(count)d files "
"in \"%(folder)s\"\n"
msgstr[0] ""
msgstr[1] ""
"""


@pytest.mark.parametrize(("target", "forms"), [("de", 2), ("ru", 3), ("zh-Hans", 1), ("ar", 6)])
def test_a_template_gets_the_target_s_plural_forms_and_compiles(target, forms, tmp_path):
    result, _ = rewrite(PO.format("", ""), "a.pot", target=target)
    assert (result.count("msgstr["), f"nplurals={forms}" in result) == (forms, True)
    assert ("ONE FILE" in result) == (target in ("de", "ar"))
    assert '#, fuzzy\n#~ msgid "Old"' in result
    if not shutil.which("msgfmt"):
        pytest.skip("gettext is not installed")
    (tmp_path / "a.po").write_text(result, "utf-8")
    subprocess.run(["msgfmt", "-c", "a.po"], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize(
    ("language", "expected"), [("pt_BR", "Purchase"), ("de", "BUY"), ("en", "PURCHASE")]
)
def test_only_translations_into_the_target_are_kept(language, expected):
    assert (
        f'msgid "Buy"\nmsgstr "{expected}"\n' in rewrite(PO.format(language, "Purchase"), "a.po")[0]
    )


@quick
@given(st.text('aé"\\\n\t\a #', min_size=1, max_size=10))
def test_a_po_string_reads_back(text):
    spelled = json.dumps(text, ensure_ascii=False).replace("\\u0007", "\\a")
    result, _ = rewrite(f'msgid {spelled}\nmsgstr ""', "a.po", lambda passage: passage)
    assert rewrite(result, "a.po")[1].kept_texts == [text]
    assert rewrite(result, "a.po")[0] == result


XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2"><file><body>
<trans-unit id="a"><source>Press <g id="1">red <ph id="2">&lt;b</ph></g> &amp; go</source>
<note>n</note></trans-unit>
<trans-unit id="b"><source>Yes</source><target>Sim</target></trans-unit>
<trans-unit id="c" translate="no"><source>Acme</source></trans-unit>
<trans-unit id="d"><source>{N, plural, other {<x id="START_B"/>big<x id="CLOSE_B"/> <x id="N"/>}}\
</source><target state="new"/></trans-unit></body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"><file>
<unit id="a"><segment><source>Hi <pc id="1">you</pc><ph id="2"/></source></segment></unit>
</file></xliff>"""


def test_xliff_gets_targets_with_the_same_inline_elements():
    result, _ = rewrite(XLIFF_1, "a.xlf")
    assert re.findall("</source><target[^>]*>(.*?)</target>", result) == [
        'PRESS <g id="1">RED <ph id="2">&lt;b</ph></g> &amp; GO',
        "Sim",
        '{N, plural, other {<x id="START_B"/>BIG<x id="CLOSE_B"/> <x id="N"/>}}',
    ]
    assert 'target-language="pt"' in result
    result, _ = rewrite(XLIFF_2, "a.xliff", locale="pt-BR")
    assert '<target>HI <pc id="1">YOU</pc><ph id="2"/></target>' in result
    assert etree.fromstring(result.encode()).get("trgLang") == "pt-BR"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{\n"a": "b"\n"c"}', "line 3 is not valid JSON"),
        ("a.json", "[" * 5000, "nested deeper"),
        ("a.json", '{"en": {}, "de": {}}', "several languages"),
        ("a.yml", "a: b\n c: d", "line 2 is not valid YAML"),
        ("a.yml", "[" * 100, "nested deeper"),
        ("a.po", 'msgid "a"\nmsgstr "b', "line 2 is neither"),
        ("a.po", 'msgid "a"', "lacks its msgid or its msgstr"),
        ("a.xlf", "<html/>", "not XLIFF"),
        ("a.xlf", '<!DOCTYPE x [<!ENTITY e "a">]><xliff>&e;</xliff>', "entities"),
    ],
)
def test_a_bad_file_says_where(name, text, cause):
    with pytest.raises(InputError, match=cause):
        open_file(text.encode(), name)


async def test_a_real_model_translates_around_the_syntax(firefox):
    text = "{name} bought <b>the house</b> and {n, plural, one {# book} other {# books}} for %s."
    result = json.loads(await translated(firefox, json.dumps([text]).encode(), "a.json"))[0]
    assert re.search(r"\{name\}.*<b>.*casa.*</b>.*one \{# livro\} other \{# livros\}.*%s", result)


OPENING_TWO = """
from concurrent.futures import ThreadPoolExecutor, wait
from importlib.machinery import SourceFileLoader
from quickturn.documents.formats import open_file

opened = []

def open_another(loader, spec):
    if spec.name == "babel.messages":
        opened.append(ThreadPoolExecutor().submit(open_file, b"{}", "a.json"))
        wait(opened, timeout=1)

SourceFileLoader.create_module = open_another
open_file(b"", "a.po")
opened[0].result()
"""


@pytest.mark.slow
def test_a_file_opens_while_another_thread_imports_its_libraries():
    subprocess.run([sys.executable, "-c", OPENING_TWO], check=True)
