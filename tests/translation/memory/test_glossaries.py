import threading
from datetime import UTC, datetime

import pytest

from quickturn.runtime.errors import InputError, LimitError
from quickturn.translation.memory import Entry, sql
from quickturn.translation.memory.terms import TermIndex


def german(**terms):
    return [Entry("en", "de", text, translation) for text, translation in terms.items()]


def found(memory, text, glossary=None, owner="", pair=("en", "de")):
    return [match.translation for match in memory.terms(*pair, glossary, owner).find(text)]


def test_glossary_is_described_and_keeps_its_order(memory):
    before = datetime.now(UTC)
    glossary = memory.create_glossary("Shop", german(size="Größe", cart="Korb"))
    assert (glossary.name, glossary.pairs) == ("Shop", {("en", "de"): 2})
    assert before <= glossary.created <= datetime.now(UTC)
    assert memory.glossaries() == [glossary] == [memory.glossary(glossary.id)]
    assert memory.glossary_entries("Shop") == german(size="Größe", cart="Korb")


def test_defaults_always_apply_and_a_named_glossary_wins(memory):
    memory.create_glossary("all", german(size="Größe", cart="Korb"), default=True)
    named = memory.create_glossary("shoes", german(size="Schuhgröße", heel="Absatz"))
    assert found(memory, "size cart heel") == ["Größe", "Korb"]
    for handle in ("shoes", named.id):
        assert found(memory, "size cart heel", handle) == ["Schuhgröße", "Korb", "Absatz"]
    assert found(memory, "size", pair=("en", "fr")) == []


def test_unknown_glossary_and_another_pair_are_explained(memory):
    with pytest.raises(InputError, match="no glossary") as failure:
        memory.terms("en", "de", "shop")
    assert failure.value.code == "glossary_not_found"
    memory.create_glossary("shop", german(size="Größe"))
    with pytest.raises(InputError, match="'shop' is for en to de, not de to en"):
        memory.terms("de", "en", "shop")


def test_key_has_its_own_glossaries_and_cannot_change_shared_ones(memory):
    own = memory.create_glossary("mine", german(size="Maß"), "alice", default=True)
    memory.create_glossary("shared", german(size="Größe"), default=True)
    assert [found(memory, "size", owner=o) for o in ("alice", "bob")] == [["Maß"], ["Größe"]]
    for stranger in ("", "bob"):
        assert [glossary.name for glossary in memory.glossaries(stranger)] == ["shared"]
        for use in (memory.glossary_entries, memory.edit_glossary, memory.delete_glossary):
            with pytest.raises(InputError, match="no glossary"):
                use(own.id, stranger)
        with pytest.raises(InputError, match="no glossary"):
            memory.terms("en", "de", own.id, stranger)
    for change in (memory.edit_glossary, memory.delete_glossary):
        with pytest.raises(InputError, match="is shared"):
            change("shared", "alice")


def test_repeated_name_means_the_newest_that_has_the_pair(memory):
    old = memory.create_glossary("shop", german(size="Maß", cart="Korb"))
    memory.create_glossary("shop", german(size="Größe"))
    memory.create_glossary("shop", [Entry("en", "fr", "size", "taille")])
    assert found(memory, "size cart", "shop") == ["Größe"]
    assert found(memory, "size cart", old.id) == ["Maß", "Korb"]


def test_edits_merge_replace_and_drop_pairs(memory):
    french = [Entry("en", "fr", "size", "taille")]
    memory.create_glossary("shop", german(size="Maß", cart="Korb") + french)
    versions = [memory.terms("en", to, "shop").version for to in ("de", "fr")]
    memory.edit_glossary("shop", name="store", add=german(size="Größe", heel="Absatz"))
    assert found(memory, "size cart heel", "store") == ["Größe", "Korb", "Absatz"]
    assert memory.terms("en", "de", "store").version != versions[0]
    assert memory.terms("en", "fr", "store").version == versions[1]
    memory.edit_glossary("store", add=german(sole="Sohle"), drop=[("EN", "DE")])
    assert memory.glossary_entries("store") == german(sole="Sohle") + french
    assert memory.edit_glossary("store", drop=[("en", "de"), ("en", "fr")]).pairs == {}


def test_edit_past_the_limit_changes_nothing(memory, monkeypatch):
    monkeypatch.setattr(sql, "MAX_TERMS", 2)
    glossary = memory.create_glossary("shop", german(a="x", b="y"))
    with pytest.raises(LimitError, match="up to 2 terms"):
        memory.edit_glossary("shop", name="other", add=german(c="z"))
    assert memory.glossaries() == [glossary]


@pytest.mark.parametrize("database_url", [None])
def test_deleted_glossary_leaves_no_text_behind(memory, settings):
    memory.create_glossary("shop", german(size="Geheimwort"), default=True)
    assert found(memory, "size") == ["Geheimwort"]
    memory.delete_glossary("shop")
    assert found(memory, "size") == []
    memory.close()
    assert not any(b"Geheimwort" in file.read_bytes() for file in settings.home.iterdir())


def test_chinese_glossary_serves_both_scripts(memory):
    terms = [Entry("en", "zh", "postage", "运费"), Entry("zh", "en", "运费", "postage")]
    memory.create_glossary("shop", terms)
    assert found(memory, "postage", "shop", pair=("en", "zh-TW")) == ["運費"]
    assert found(memory, "運費多少", "shop", pair=("zt", "en")) == ["postage"]
    memory.edit_glossary("shop", add=[Entry("en", "zh-TW", "postage", "郵資")])
    assert found(memory, "postage", "shop", pair=("en", "zh-TW")) == ["郵資"]
    assert found(memory, "postage", "shop", pair=("en", "zh")) == ["运费"]


async def test_glossary_is_indexed_once_and_off_the_event_loop(memory, monkeypatch):
    threads = []

    def watched(terms, **options):
        threads.append(threading.current_thread())
        return TermIndex(terms, **options)

    monkeypatch.setattr("quickturn.translation.memory.memory.TermIndex", watched)
    memory.create_glossary("shop", german(size="Größe"), default=True)
    for _ in range(2):
        assert (await memory.aterms("en", "de")).find("size")[0].translation == "Größe"
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()
