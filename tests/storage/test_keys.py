import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from quickturn.runtime.settings import Settings
from quickturn.runtime.store.keys import has_keys
from quickturn.server.hosting.sharing import Share
from tests.server.dialogue import serving_with, socket_url
from tests.server.twilio_phone import TOKEN, Phone
from tests.storage.clients import FROM_TO, PAIR, Client, holding, serving
from tests.support import until


@pytest.fixture
def create(run):
    return lambda name, space: run("keys", "create", name, "--workspace", space).split()[-1]


def test_a_leaked_key_is_replaced_on_a_running_server(run, create, home, firefox_pair):
    leaked = create("ann", "acme")
    with serving(firefox_pair) as client:
        ann = client(leaked)
        ann.remember("Good morning", "Bom dia, Ana")
        ann.make_glossary()
        file = {"file": ("a.txt", b"Open the door.")}
        link = ann.post("/translate_file", data=PAIR, files=file).json()["translatedFileUrl"]
        staff = client(create("cy", "acme"))
        staff_link = staff.post("/translate_file", data=PAIR, files=file).json()[
            "translatedFileUrl"
        ]
        assert httpx.get(link).is_success

        run("keys", "revoke", "ann")
        assert ann.is_refused()
        assert (httpx.get(link).status_code, httpx.get(staff_link).status_code) == (404, 200)
        renewed = client(create("ann", "acme"))
        assert renewed.remembered() == {"Good morning": "Bom dia, Ana"}
        assert renewed.glossaries() == ["shop"]
        assert len(renewed.get("/jobs").json()["jobs"]) == 2
        stranger = client(create("bob", "other"))
        assert (stranger.remembered(), stranger.get("/jobs").json()["jobs"]) == ({}, [])
    states = [line.split("\t")[::3] for line in run("keys", "list").splitlines()]
    assert states[:3] == [["ann", "revoked"], ["cy", "in use"], ["ann", "in use"]]
    assert not holding(home, leaked)


def test_the_first_key_closes_an_open_server_and_reads_only_what_is_shared(
    run, create, firefox_pair
):
    run("memory", "add", "Welcome", "Seja bem-vindo", *FROM_TO)
    with serving(firefox_pair) as client:
        anyone = client()
        anyone.remember("My salary", "O meu salário")
        anyone.make_glossary()
        assert "My salary" in run("memory", "list")

        bob = client(create("bob", "acme"))
        assert anyone.is_refused()
        assert anyone.get("/frontend/settings").json()["keyRequired"]
        assert (list(bob.remembered()), bob.glossaries()) == (["Welcome"], [])
        asked = PAIR | {"q": "My salary", "glossary": "shop"}
        assert "no glossary" in bob.post("/translate", json=asked).text
        operator = client(create("operator", "default"))
        assert list(operator.remembered()) == ["My salary", "Welcome"]
        run("workspaces", "share")
        assert (list(bob.remembered()), bob.glossaries()) == (["My salary", "Welcome"], ["shop"])
        run("workspaces", "share", "--off")
        assert bob.remembered() == {}

        run("keys", "revoke", "bob")
        run("keys", "revoke", "operator")
        assert has_keys(Settings.load())
        run("keys", "clear", "--yes")
        assert anyone.is_refused()
    assert not has_keys(Settings.load())


def test_revoking_ends_a_keys_sessions_and_client_secrets(run, create, engine, home):
    keys = create("ann", "acme"), create("cy", "acme")
    with serving_with(engine, home=home) as url, Client(url, keys[0]) as ann:

        def session(key, query=""):
            headers = {"authorization": f"Bearer {key}"}
            return connect(socket_url(url, query), additional_headers=headers)

        secret = ann.post("/v1/realtime/client_secrets", json={}).json()["value"]
        with session(keys[0]) as own, session(secret) as lent, session(keys[1]) as staff:
            for socket in own, lent, staff:
                assert "session.created" in socket.recv(60)
            run("keys", "revoke", "ann")
            for socket in own, lent:
                with pytest.raises(ConnectionClosed):
                    while True:
                        socket.recv(60)
            staff.send('{"type": "input_audio_buffer.clear"}')
            assert "input_audio_buffer.cleared" in staff.recv(60)
        with pytest.raises(InvalidStatus, match="401"):
            session(secret)


async def test_a_telephone_call_belongs_to_one_workspace(run, create, engine, home):
    keys = create("bob", "other"), create("ann", "acme")
    settings = {"twilio_auth_token": TOKEN, "twilio_workspace": "acme", "call_days": 1}
    with (
        serving_with(engine, home=home, **settings) as url,
        Client(url, keys[0]) as bob,
        Client(url, keys[1]) as ann,
    ):
        phone = Phone(url)
        await phone.webhook()
        hang_up = f"/v1/realtime/calls/{phone.sid}/hangup"
        assert bob.post(hang_up).status_code == 404
        secret = ann.post("/v1/realtime/client_secrets", json={}).json()["value"]
        assert ann.post(hang_up, headers={"authorization": f"Bearer {secret}"}).status_code == 404
        side_channel = socket_url(url, f"?call_id={phone.sid}")
        bobs_key = {"authorization": bob.headers["authorization"]}
        with connect(side_channel, additional_headers=bobs_key) as socket:
            assert "not_found" in socket.recv(60)
        assert ann.post(hang_up).is_success

        record = f"/v1/calls/{phone.sid}"
        until(lambda: ann.get(record).is_success)
        assert bob.get(record).status_code == 404
        run("workspaces", "merge", "acme", "other")
        assert bob.get(record).is_success
        assert phone.sid in run("calls", "list", "--workspace", "other")
        run("workspaces", "erase", "other", "--yes")
    assert not holding(home, phone.sid)


@pytest.mark.parametrize("name", ["../up", "a b", "", "x" * 49, "key-0123abcd", "dot."])
def test_a_name_that_would_mislead_is_refused(refusal, name):
    assert "cannot be named" in refusal("keys", "create", name)


def test_a_revoked_key_for_phones_is_replaced_at_the_next_start(run):
    def shared_key():
        return Share.open(Settings.load(), "127.0.0.1").key

    first = shared_key()
    assert shared_key() == first
    run("keys", "revoke", run("keys", "list").split()[0])
    assert shared_key() != first


def test_a_name_in_use_is_refused(run, refusal):
    run("keys", "create", "ann")
    assert "There is a key named ann" in refusal("keys", "create", "ann", "--workspace", "other")
    assert "pass --workspace" in refusal("keys", "create", "ANN")
    assert "No key in use" in refusal("keys", "revoke", "bob")
