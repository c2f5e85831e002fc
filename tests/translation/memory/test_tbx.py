import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.errors import InputError
from quickturn.translation.memory.entries import Entry
from quickturn.translation.memory.files import read_file, write_file

OLD = (
    '<!DOCTYPE martif SYSTEM "TBXcdv04.dtd"><martif xml:lang="en"><text><body>{}</body></text>'
    "</martif>",
    '<termEntry><langSet xml:lang="es">{}</langSet><langSet xml:lang="en">{}</langSet></termEntry>',
    '<ntig><termGrp><term>{}</term><termNote type="administrativeStatus">{}</termNote></termGrp>'
    "</ntig>",
)
NEW = (
    '<tbx xmlns="urn:iso:std:iso:30042:ed-2" xmlns:min="min" xml:lang="en"><text><body>{}</body>'
    "</text></tbx>",
    OLD[1].replace("termEntry", "conceptEntry").replace("langSet", "langSec"),
    "<termSec><term>{}</term><min:administrativeStatus>{}</min:administrativeStatus></termSec>",
)
CONCEPTS = [
    ({"carro": "admittedTerm", "cesta": "preferredTerm-admn-sts"}, {"cart": "", "basket": ""}),
    ({"bulto": "deprecatedTerm-admn-sts", "paquete": ""}, {"parcel": ""}),
    ({"orden": "supersededTerm"}, {"order": ""}),
    ({"banco": ""}, {"bank": ""}),
    ({"orilla": ""}, {"bank": ""}),
]


@pytest.mark.parametrize("style", [OLD, NEW])
def test_each_synonym_gets_the_preferred_term_and_a_term_of_two_senses_gets_none(style, tmp_path):
    file, concept, term = style
    concepts = (
        concept.format(*("".join(term.format(*each) for each in side.items()) for side in sides))
        for sides in CONCEPTS
    )
    (path := tmp_path / "a.tbx").write_text(file.format("".join(concepts)))
    read = read_file(path, terms=True)
    found = {entry.text: entry.translation for entry in read.entries}
    assert found == {"cart": "cesta", "basket": "cesta", "parcel": "paquete"}
    assert len(read.notes) == 2
    assert Entry("es", "en", "bulto", "parcel") in read_file(path, "es", "en", terms=True).entries


TERMS = st.text("ab<&\"é中'", min_size=1, max_size=6).map("x{}".format)


@settings(derandomize=True, max_examples=20, deadline=None, database=None)
@given(st.dictionaries(TERMS, TERMS, min_size=1))
def test_an_export_reads_back(tmp_path_factory, terms):
    path = tmp_path_factory.mktemp("tbx") / "a.tbx"
    entries = [Entry("en", "de", *pair) for pair in terms.items()]
    write_file(path, entries)
    assert read_file(path, terms=True).entries == entries


@pytest.mark.parametrize(("text", "cause"), [("<tmx/>", "not TBX"), ("<tbx><a>", "not valid XML")])
def test_another_file_is_named_for_what_it_is(text, cause, tmp_path):
    (path := tmp_path / "a.tbx").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_file(path)
