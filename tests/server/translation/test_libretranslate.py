import json
from urllib.error import HTTPError

import httpx
import pytest
from libretranslatepy import LibreTranslateAPI

from quickturn.server import limits

ORDER = {"q": "The house is small.", "source": "en", "target": "de"}


def test_the_client_translates_detects_and_lists_languages(keyed):
    client = LibreTranslateAPI(keyed, "ann-key")
    assert client.translate("The house is small.", "EN", "De") == "Das Haus ist klein."
    best = client.detect("Où est ma commande ? Elle devait arriver hier.")[0]
    assert (best["language"], 50 < best["confidence"] <= 100) == ("fr", True)
    languages = {language["code"]: language for language in client.languages()}
    assert languages["de"] == {"code": "de", "name": "German", "targets": ["de"]}
    assert languages["en"]["targets"] == ["de", "en", "fr", "ro"]


@pytest.mark.parametrize(("key", "status"), [(None, 400), ("wrong", 403)])
def test_a_missing_and_a_wrong_key_get_libretranslates_statuses(keyed, key, status):
    with pytest.raises(HTTPError) as refusal:
        LibreTranslateAPI(keyed, key).translate("Hello", "en", "de")
    assert refusal.value.code == status
    assert "api_keys" in json.load(refusal.value)["error"]


@pytest.mark.parametrize("carrier", ["json", "data", "params", "files"])
def test_fields_and_the_key_come_as_json_a_form_or_a_query(keyed, carrier):
    fields = ORDER | {"api_key": "bob-key", "format": "", "alternatives": "0"}
    if carrier == "files":
        fields = {name: (None, value) for name, value in fields.items()}
    response = httpx.post(f"{keyed}/translate", **{carrier: fields})
    assert response.json()["translatedText"] == "Das Haus ist klein."


def test_a_server_without_keys_takes_any(keyless):
    assert LibreTranslateAPI(keyless, "anything").translate("Good morning.", "en", "fr")


def test_a_list_makes_every_field_a_list(ann):
    asked = ORDER | {"source": "auto", "alternatives": 2}
    one = ann.post("/translate", json=asked).json()
    many = ann.post("/translate", json=asked | {"q": [asked["q"], ""]}).json()
    assert one["detectedLanguage"]["language"] == "en"
    assert 1 <= len(one["alternatives"]) <= 2
    assert one["translatedText"] not in one["alternatives"]
    assert {name: values[0] for name, values in many.items()} == one
    assert many["translatedText"][1] == ""


def test_html_keeps_its_tags(ann):
    asked = ORDER | {
        "q": '<p class="a house"><b>The house is small.</b></p>',
        "format": "html",
        "beam": 2,
    }
    text = ann.post("/translate", json=asked).json()["translatedText"]
    assert text == '<p class="a house"><b>Das Haus ist klein.</b></p>'


def test_context_and_conversation_decide_a_short_message(ann, bob):
    def detect(client, q, **fields):
        return client.post("/detect", json={"q": q} | fields).json()[0]["language"]

    french = "Bonjour, je n'ai toujours pas reçu ma commande."
    assert detect(ann, "ok", context=french) == "fr"
    assert detect(ann, french, conversation="7") == "fr"
    assert detect(ann, "ok", conversation="7") == "fr"
    assert detect(bob, "ok", conversation="7") != "fr"


def test_a_suggestion_wins_over_the_model_for_its_key_alone(ann, bob):
    asked = ORDER | {"q": "We ship on Monday."}
    before = ann.post("/translate", json=asked).json()
    assert ann.post("/suggest", data=asked | {"s": "Versand: Montag."}).json() == {"success": True}
    assert ann.post("/translate", json=asked).json()["translatedText"] == "Versand: Montag."
    assert bob.post("/translate", json=asked).json() == before


def test_a_front_end_learns_without_a_key_that_it_needs_one(keyed, keyless):
    settings = httpx.get(f"{keyed}/frontend/settings").json()
    codes = [language["code"] for language in httpx.get(f"{keyed}/languages").json()]
    assert (settings["keyRequired"], settings["charLimit"]) == (True, limits.TEXT_CHARACTERS)
    assert settings["language"]["target"]["code"] in codes
    assert not httpx.get(f"{keyless}/frontend/settings").json()["keyRequired"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"q": ""}, "'q' is required"),
        ({"q": []}, "'q'"),
        ({"q": 7}, "'q'"),
        ({"q": ["a", None]}, "'q.1'"),
        ({"source": None}, "'source' is required"),
        ({"target": "klingon"}, "klingon"),
        ({"target": "ja"}, "fr"),  # the pairs that there are
        ({"format": "pdf"}, "'format'"),
        ({"alternatives": "many"}, "'alternatives'"),
        ({"beam": 99}, "beam"),
        ({"glossary": "unknown"}, "unknown"),
        ({"q": ["a"] * (limits.TEXTS + 1)}, "1,000"),
        ({"q": "a" * (limits.TEXT_CHARACTERS + 1)}, "200,000"),
        ({"q": "a" * limits.JSON_BYTES}, "4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_a_400_that_names_the_cause(ann, fields, named):
    response = ann.post("/translate", json=ORDER | fields)
    assert (response.status_code, list(response.json())) == (400, ["error"])
    assert named in response.json()["error"]


def test_a_fault_is_a_500_that_says_nothing_of_the_inside(keyless, model):
    response = httpx.post(f"{keyless}/translate", json=ORDER | {"q": "It is broken."})
    assert (response.status_code, "fault" in response.json()["error"]) == (500, False)


@pytest.mark.parametrize(("path", "status"), [("/translate/file", 404), ("/languages", 405)])
def test_a_wrong_route_is_told_in_the_same_shape(ann, path, status):
    response = ann.post(path)
    assert (response.status_code, path in response.json()["error"]) == (status, True)
