import pytest
from starlette.requests import HTTPConnection

from quickturn.runtime.context import Caller
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.server import limits
from quickturn.server.auth import Authenticator
from quickturn.server.client_secrets import ENTRY_BYTES, ClientSecrets, SharedSecrets
from quickturn.server.context import ClientContext
from quickturn.server.keyring import Keyring
from quickturn.server.policy import RoutePolicy


@pytest.fixture
def now_s():
    return [1000.0]


@pytest.fixture
def replicas(tmp_path, database_url, now_s):
    settings = Settings(home=tmp_path, database_url=database_url)
    return [SharedSecrets(settings, lambda: now_s[0]) for _ in range(2)]


async def test_a_client_secret_works_wherever_it_should_until_it_expires(replicas, now_s):
    alone = ClientSecrets(lambda: now_s[0])
    for minting, redeeming in (alone, alone), replicas:
        now_s[0] = 1000
        secret, expires_at = await minting.mint("owner", 60, {"instructions": "Hi.\0"})
        now_s[0] += 59
        assert expires_at == 1060
        assert await redeeming.redeem(secret.encode()) == ("owner", {"instructions": "Hi.\0"})
        now_s[0] += 2
        with pytest.raises(InputError, match="expired"):
            await redeeming.redeem(secret.encode())


async def test_a_key_with_too_many_loses_only_its_own(replicas, monkeypatch):
    monkeypatch.setattr(limits, "SECRET_BYTES", 2 * ENTRY_BYTES + 100)
    asked = ("bob", 10), ("ann", 20), ("ann", 40), ("ann", 30)
    one, two = replicas
    minted = [(await one.mint(owner, seconds, {}))[0].encode() for owner, seconds in asked]
    with pytest.raises(InputError):
        await two.redeem(minted.pop(1))
    assert [(await two.redeem(secret))[0] for secret in minted] == ["bob", "ann", "ann"]


async def test_a_client_secret_ends_with_the_key_that_made_it(tmp_path, database_url):
    async def identified(key, **keys):
        headers = [(b"authorization", f"Bearer {key}".encode())]
        settings = Settings.load(home=tmp_path, database_url=database_url, replica="a", **keys)
        authenticator = Authenticator(settings, Keyring(settings))
        client = ClientContext(None, RoutePolicy(key="or_secret"), Caller(), True, None)
        socket = HTTPConnection({"type": "websocket", "headers": headers})
        await authenticator.identify(socket, client)
        return client.key, authenticator.secrets

    for minted_with in {"api_keys": "ann,bob"}, {"api_keys": "bob", "admin_keys": "ann"}, {}:
        ann, secrets = await identified("ann", **minted_with)
        secret, _ = await secrets.mint(ann, 60, {})
        assert (await identified(secret, **minted_with))[0] == ann
        with pytest.raises(InputError, match="not made with one of the server's keys") as refusal:
            await identified(secret, api_keys="bob")
        assert refusal.value.code == "invalid_api_key"
