import json

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from quickturn.server import limits

WAIT_S = 20


def opened(url, query="source=en&target=de&api_key=ann-key", **options):
    return connect(f"ws{url.removeprefix('http')}/translate/live?{query}", **options)


def ask(socket, message):
    socket.send(json.dumps(message) if isinstance(message, dict) else message)
    return json.loads(socket.recv(WAIT_S))


def test_an_edit_translates_only_the_sentence_that_changed(keyed, model):
    with opened(keyed) as socket:
        ask(socket, {"q": "The cat is black. The dog", "cache": False})
        model.read.clear()
        reply = ask(socket, {"q": "The cat is black. The dog is white.", "cache": False})
        assert reply["translatedText"] == "Die Katze ist schwarz. Der Hund ist weiß."
        assert (reply["revision"], model.read) == (2, ["The dog is white."])
        assert ask(socket, {"q": ""})["translatedText"] == ""
        assert "chat" in ask(socket, {"q": "The cat is black.", "target": "fr"})["translatedText"]


def test_a_newer_edit_supersedes_the_one_under_way(keyed, model):
    with opened(keyed) as socket:
        socket.send(json.dumps({"q": "The car is slow"}))
        assert model.waiting.wait(WAIT_S)
        assert ask(socket, {"q": "The car is fast."})["revision"] == 2
        assert model.cancelled.wait(WAIT_S)
        model.go.set()
        assert ask(socket, {"q": "The car is red."})["revision"] == 3


def test_closing_stops_the_work(keyed, model):
    with opened(keyed) as socket:
        socket.send(json.dumps({"q": "The boat is slow"}))
        assert model.waiting.wait(WAIT_S)
    assert model.cancelled.wait(WAIT_S)


def test_a_bad_edit_is_answered_and_the_socket_stays_open(keyed):
    with opened(keyed) as socket:
        for message, named in [
            ("Hello", "JSON"),
            (b"{}", "text message"),
            ({"text": "Hello"}, "'q'"),
            ({"q": "Hello", "target": "ja"}, "ja"),
            ({"q": "a" * (limits.MESSAGE_CHARACTERS + 1)}, "20000"),
            (" " * (limits.JSON_BYTES + 1), "4 MiB"),
        ]:
            assert named in ask(socket, message)["error"]
        assert ask(socket, {"q": "Good morning."})["revision"] == 7


def test_the_socket_needs_a_key_and_uses_that_keys_memory(keyed, bob):
    bob.post("/suggest", json={"q": "See you.", "s": "Tschüss.", "source": "en", "target": "de"})
    offered = ["translate", "openai-insecure-api-key.bob-key"]
    with opened(keyed, "source=en&target=de", subprotocols=offered) as socket:
        reply = ask(socket, {"q": "See you."})
        assert (reply["translatedText"], reply["model"]) == ("Tschüss.", "memory")
        assert socket.subprotocol == "translate"
    with pytest.raises(InvalidStatus) as refusal:
        opened(keyed, "api_key=wrong")
    assert refusal.value.response.status_code == 403
