from datetime import UTC, datetime, timedelta

import deepl
import httpx
import pytest
from deepl.api_data import MultilingualGlossaryDictionaryEntries as Dictionary

from quickturn.server import limits
from tests.serving import running

HOUSE = "The house is small."


@pytest.fixture
def client(keyed):
    return deepl.DeepLClient("ann-key", server_url=keyed)


def test_texts_are_translated_and_counted_for_their_key(client, keyed):
    other = deepl.Translator("bob-key", server_url=keyed)
    before = [each.get_usage().character.count for each in (client, other)]
    first, second = client.translate_text([HOUSE, "Thank you 😊"], target_lang="DE")
    assert (first.text, first.detected_source_lang) == ("Das Haus ist klein.", "EN")
    assert ("😊" in second.text, second.billed_characters) == (True, 11)
    assert client.get_usage().character.count == before[0] + len(HOUSE) + 11
    assert other.get_usage().character.count == before[1]
    assert not client.get_usage().any_limit_reached


def test_every_listed_language_is_one_that_the_client_can_ask_for(firefox):
    with running(firefox) as url:
        client = deepl.DeepLClient("any", server_url=url)
        assert [language.code for language in client.get_source_languages()] == ["EN", "PT", "ZH"]
        targets = client.get_target_languages()
        texts = {t.code: "发货" if t.code.startswith("ZH") else "Good morning." for t in targets}
        said = {code: client.translate_text(texts[code], target_lang=code).text for code in texts}
        pairs = {(p.source_lang, p.target_lang) for p in client.get_glossary_languages()}
    assert list(said) == ["EN-US", "PT-BR", "ZH", "ZH-HANS", "ZH-HANT"]
    assert (said["EN-US"], said["PT-BR"], said["ZH-HANT"]) == ("Good morning.", "Bom dia.", "發貨")
    assert pairs == {("en", "pt"), ("pt", "en")}


def test_ignored_tags_stay_as_they_are(client):
    result = client.translate_text(
        f"<Note><keep>Big Apple</keep><br/></Note><p>{HOUSE}</p>",
        source_lang="EN",
        target_lang="DE",
        tag_handling="xml",
        ignore_tags="keep,other",
        split_sentences="nonewlines",
        formality="prefer_more",
        preserve_formatting=True,
        context="About a building.",
    )
    assert result.text == "<Note><keep>Big Apple</keep><br/></Note><p>Das Haus ist klein.</p>"


def test_splitting_can_be_turned_off(client, model):
    client.translate_text("It rains. We stay.", target_lang="FR", split_sentences="0")
    assert model.read[0] == "It rains. We stay."


@pytest.mark.parametrize("carrier", ["data", "params"])
def test_older_clients_send_a_form_with_the_key_in_it(keyed, carrier):
    fields = {"auth_key": "ann-key", "text": [HOUSE, HOUSE], "target_lang": "de"}
    translations = httpx.post(f"{keyed}/v2/translate", **{carrier: fields}).json()["translations"]
    assert [each["text"] for each in translations] == ["Das Haus ist klein."] * 2


def test_a_glossary_is_created_used_read_and_deleted(client, keyed):
    terms = {"house": "Hütte", '12" pipe': "Rohr, 12 Zoll"}
    glossary = client.create_glossary("Huts", "EN", "DE", terms)
    assert (glossary.ready, glossary.entry_count, glossary.target_lang) == (True, 2, "DE")
    assert abs(datetime.now(UTC) - glossary.creation_time) < timedelta(hours=1)
    assert "Hütte" in client.translate_text_with_glossary(HOUSE, glossary).text
    assert client.get_glossary_entries(glossary) == terms
    assert client.get_glossary(glossary.glossary_id).name == "Huts"
    assert glossary.glossary_id in [each.glossary_id for each in client.list_glossaries()]
    with pytest.raises(deepl.GlossaryNotFoundException):
        deepl.Translator("bob-key", server_url=keyed).delete_glossary(glossary)
    client.delete_glossary(glossary)
    with pytest.raises(deepl.GlossaryNotFoundException):
        client.get_glossary(glossary.glossary_id)


def test_a_multilingual_glossary_is_edited_one_dictionary_at_a_time(client):
    def entries(target):
        found = client.get_multilingual_glossary_entries(glossary, "EN", target)
        return deepl.convert_tsv_to_dict(found.dictionaries[0].entries)

    glossary = client.create_multilingual_glossary(
        "Homes", [Dictionary("EN", "DE", {"house": "Hütte"}), Dictionary("EN", "ZH", {"a": "甲"})]
    )
    client.update_multilingual_glossary_dictionary(glossary, Dictionary("EN", "ZH", {"b": "乙"}))
    assert entries("ZH-HANT") == {"a": "甲", "b": "乙"}
    replacement = Dictionary("EN", "DE", {"house": "Villa"})
    assert client.replace_multilingual_glossary_dictionary(glossary, replacement).entry_count == 1
    used = client.translate_text(HOUSE, source_lang="EN", target_lang="DE", glossary_ids=[glossary])
    assert "Villa" in used.text
    client.delete_multilingual_glossary_dictionary(glossary, source_lang="EN", target_lang="ZH")
    with pytest.raises(deepl.GlossaryNotFoundException):
        entries("ZH")
    client.update_multilingual_glossary_name(glossary, "Villas")
    changed = client.get_multilingual_glossary(glossary.glossary_id)
    assert (changed.name, [d.target_lang for d in changed.dictionaries]) == ("Villas", ["DE"])
    assert "Villas" in [each.name for each in client.list_multilingual_glossaries()]
    client.delete_multilingual_glossary(glossary)
    assert "Villas" not in [each.name for each in client.list_multilingual_glossaries()]


def test_a_bad_glossary_row_is_named_and_nothing_is_stored(client):
    with pytest.raises(deepl.DeepLException, match="Line 2"):
        client.create_glossary_from_csv("Half", "EN", "DE", "house,Haus\nalone\n")
    assert "Half" not in [each.name for each in client.list_glossaries()]


def test_a_wrong_key_is_an_authorization_failure(keyed):
    with pytest.raises(deepl.AuthorizationException, match="api_keys"):
        deepl.Translator("wrong", server_url=keyed).get_usage()
    assert httpx.get(f"{keyed}/v2/usage").status_code == 403


@pytest.mark.parametrize(
    ("options", "status", "named"),
    [
        ({"target_lang": "JA"}, 400, "fr"),
        ({"formality": "more"}, 400, "prefer_more"),
        ({"tag_handling": "pdf"}, 400, "tag_handling"),
        ({"custom_instructions": ["Be brief."]}, 400, "custom_instructions"),
        ({"glossary_ids": ["a", "b"]}, 400, "one glossary"),
        ({"glossary": "unknown"}, 404, "unknown"),
        ({"context": "a" * limits.JSON_BYTES}, 413, "4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_client_can_read_each_refusal(client, options, status, named):
    with pytest.raises(deepl.DeepLException, match=named) as refusal:
        client.translate_text(HOUSE, **{"source_lang": "EN", "target_lang": "DE"} | options)
    assert refusal.value.http_status_code == status


def test_a_dictionary_with_a_region_is_replaced_by_its_language(ann):
    terms = {"source_lang": "en", "entries": "bus\tônibus", "entries_format": "tsv"}
    new = {"name": "regional", "dictionaries": [terms | {"target_lang": "PT-BR"}]}
    made = ann.post("/v3/glossaries", json=new | {"case_sensitive": True}).json()
    path = f"/v3/glossaries/{made['glossary_id']}"
    ann.put(f"{path}/dictionaries", json=terms | {"target_lang": "pt", "entries": "a\tb\nc\td"})
    held = ann.get(path).json()
    assert held["case_sensitive"] and [each["entry_count"] for each in held["dictionaries"]] == [2]
    ann.delete(path).raise_for_status()
