"""`quickturn cluster` on a real Ray and a real PostgreSQL. The tests share it, and run in order."""

import asyncio
import ipaddress
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import httpx
import psutil
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus

from quickturn.runtime.replicas import replica_in
from tests.documents.numbered import is_whole, text_file
from tests.harness.realtime_client import SocketClient, negotiated
from tests.postgres import PASSWORD
from tests.server.dialogue import Dialogue, socket_url
from tests.server.twilio_phone import TOKEN, Phone
from tests.support import MODELS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("ray"), reason="It needs the cluster extra."),
]

KEY, WORDS = "key-of-the-tests", "zebrafish"
PATIENCE_S = 180


@dataclass
class Cluster:
    url: str
    process: psutil.Popen
    folder: Path  # with Ray's logs and the command's own

    def replicas(self):
        found = []
        for child in self.process.children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * " ".join(child.cmdline()).startswith("ray::ServeReplica")
        return sorted(found, key=psutil.Process.create_time)

    @asynccontextmanager
    async def dial(self, query="", key=KEY):
        headers = {"authorization": f"Bearer {key}"}
        url = socket_url(self.url, query)
        async with connect(url, max_queue=None, additional_headers=headers, open_timeout=60) as ws:
            call = Dialogue(SocketClient(ws, "pcm16"))
            call.session = (await call.until("session.created"))["session"]
            call.replica = replica_in(call.session["id"])
            yield call

    async def one_call_on_each(self, stack, key=KEY):
        calls, deadline_s = {}, time.monotonic() + PATIENCE_S
        while len(calls) < 2:
            assert time.monotonic() < deadline_s
            async with AsyncExitStack() as dialled:
                call = await dialled.enter_async_context(self.dial(key=key))
                if calls.setdefault(call.replica, call) is call:
                    stack.push_async_exit(dialled.pop_all())
            await asyncio.sleep(0.1)
        return list(calls.values())


@contextmanager
def launched(replicas, **settings):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short, as Ray keeps sockets there
        settings |= {"api_keys": KEY, "phrase_cache": "off", "threads": 1}
        environment = {f"QUICKTURN_{name.upper()}": str(value) for name, value in settings.items()}
        command = [sys.executable, "-m", "quickturn", "cluster", "--port=0", "--max-replicas=2"]
        with Path(folder, "command.log").open("w") as log:
            process = psutil.Popen(
                [*command, f"--replicas={replicas}"],
                env=os.environ | environment | {"RAY_TMPDIR": folder},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        with process:
            try:
                ready = next((line for line in process.stdout if "Ready at" in line), None)
                assert ready, Path(log.name).read_text()
                yield Cluster(ready.split()[-1], process, Path(folder))
            finally:
                with suppress(psutil.NoSuchProcess):
                    process.terminate()
                process.communicate()


@pytest.fixture(scope="module")
def cluster(postgres, firefox_pair):
    shared = {"database_url": postgres.new_database(), "twilio_auth_token": TOKEN}
    with launched(2, **MODELS, translator=firefox_pair, **shared) as cluster:
        yield cluster


@pytest.fixture
async def http(cluster):
    headers = {"authorization": f"Bearer {KEY}"}
    async with httpx.AsyncClient(base_url=cluster.url, headers=headers, timeout=300) as http:
        yield http


async def is_answered(call):
    await call.write(f"Say hello to the {WORDS}.", max_output_tokens=8)
    await call.until("response.output_audio.delta")
    return (await call.until("response.done"))["response"]["status"] != "failed"


def test_every_port_is_on_loopback_and_there_is_no_dashboard(cluster):
    family = [cluster.process, *cluster.process.children(recursive=True)]
    hosts = set()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            assert not any(part.endswith("dashboard.py") for part in process.cmdline())
            sockets = process.net_connections()
            hosts |= {end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end}
    addresses = [ipaddress.ip_address(host.removeprefix("::ffff:")) for host in hosts]
    assert addresses
    assert [address for address in addresses if not address.is_loopback] == []


async def test_it_is_warm_when_ready_and_wants_a_key(cluster, http):
    assert (await http.get("/health")).json()["status"] == "ok"
    assert (await http.get("/jobs", headers={"authorization": ""})).status_code == 400
    with pytest.raises(InvalidStatus, match="401"):
        async with cluster.dial(key="wrong"):
            pass


async def test_a_stream_comes_in_pieces(http):
    asked = {"messages": [{"role": "user", "content": f"Tell a long tale of a {WORDS}."}]}
    asked |= {"stream": True, "max_tokens": 48}
    async with http.stream("POST", "/v1/chat/completions", json=asked) as reply:
        pieces = [piece async for piece in reply.aiter_text()]
    assert len(pieces) > 3
    assert "".join(pieces).rstrip().endswith("[DONE]")


async def test_every_replica_knows_a_correction_at_once_and_a_retry_is_replayed(http):
    asked = {"q": f"The {WORDS} swims.", "source": "en", "target": "pt"}
    (await http.post("/suggest", json=asked | {"s": "Nada."})).raise_for_status()
    for number in range(12):  # which spread over both
        once = {"idempotency-key": str(number)}
        first, retry = [await http.post("/translate", json=asked, headers=once) for _ in range(2)]
        assert first.json()["translatedText"] == "Nada."
        assert retry.headers["idempotent-replayed"] == "true"
    assert (await http.get("/translate", params=asked | {"api_key": KEY})).is_success


async def test_a_client_secret_opens_either_replica_and_a_dropped_call_finds_its_own(cluster, http):
    asked = {"session": {"type": "realtime", "instructions": "Be brief."}}
    secret = (await http.post("/v1/realtime/client_secrets", json=asked)).json()["value"]
    async with AsyncExitStack() as stack:
        for call in await cluster.one_call_on_each(stack, secret):
            assert call.session["instructions"] == "Be brief."
            for _ in range(3):
                call.link.socket.transport.abort()
                id = call.session["id"]
                call = await stack.enter_async_context(cluster.dial(f"?session_id={id}", secret))
                assert call.session["id"] == id
            assert await is_answered(call)


async def test_a_telephone_calls_streams_and_webhooks_stay_with_its_replica(cluster):
    phone, holders = Phone(cluster.url), set()
    for _ in range(3):
        async with phone.stream():  # which any other replica would refuse
            holders |= {replica_in(phone.stream_url), replica_in(phone.url)}
    assert (await phone.webhook("completed")).tag == "Hangup"
    assert len(holders - {None}) == len(holders) == 1


async def test_a_webrtc_call_is_watched_and_ended_on_its_replica(cluster, http):
    async def exchange(offer):
        created = (await http.post("/v1/realtime/calls", content=offer)).raise_for_status()
        places.append(created.headers["location"])
        return created.text

    places = []
    async with negotiated(exchange) as link:
        await Dialogue(link).until("session.created")
        for _ in range(4):
            async with cluster.dial(f"?call_id={places[0].rpartition('/')[2]}"):
                pass
        assert (await http.post(f"{places[0]}/hangup")).status_code == 200


async def test_when_a_replica_is_killed_no_job_is_lost_and_the_others_call_goes_on(cluster, http):
    async def submit():
        upload = {"files": {"file": ("in.txt", text_file(300))}, "data": {"target": "pt"}}
        return f"/jobs/{(await http.post('/jobs', **upload)).raise_for_status().json()['id']}"

    async def running():
        return sum(job["status"] == "running" for job in (await http.get("/jobs")).json()["jobs"])

    async with AsyncExitStack() as stack:
        calls = await cluster.one_call_on_each(stack)
        jobs = await asyncio.gather(*(submit() for _ in range(6)))
        async with asyncio.timeout(PATIENCE_S):
            while await running() <= 3:  # noqa: ASYNC110  # which is all that one replica takes
                await asyncio.sleep(0.05)
        cluster.replicas()[0].kill()
        answered = await asyncio.gather(*map(is_answered, calls), return_exceptions=True)
        assert answered.count(True) == 1
        assert any(isinstance(outcome, ConnectionClosed) for outcome in answered)
    for job in jobs:
        assert is_whole((await http.get(f"{job}/result", params={"wait": PATIENCE_S})).text, 300)
        passages = (await http.get(f"{job}/passages")).json()["passages"]
        assert [passage["index"] for passage in passages] == list(range(300))
    async with AsyncExitStack() as stack:  # another takes its place
        assert all([await is_answered(call) for call in await cluster.one_call_on_each(stack)])


async def test_a_stop_lets_a_call_go_on_and_leaves_no_process_and_no_secret_in_a_log(cluster):
    family = cluster.process.children(recursive=True)
    async with cluster.dial() as call:
        cluster.process.terminate()
        await asyncio.sleep(2)
        assert await is_answered(call)
    assert await asyncio.to_thread(cluster.process.wait, PATIENCE_S) == 0
    _, alive = psutil.wait_procs(family, 30)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    logs = [path for path in cluster.folder.rglob("*") if path.is_file()]
    secret = re.compile(f"{KEY}|{WORDS}|{PASSWORD}".encode())
    assert len(logs) > 5
    assert [path for path in logs if secret.search(path.read_bytes())] == []


def test_load_adds_a_replica_which_shares_sqlite(firefox_pair, tmp_path):
    # With short sentences, a fast processor's model is busy for only about the target share.
    sentence = (
        "The seller has promised to send parcel {} to the buyer before the end of the week, "
        "together with the invoice and all the papers that the customs office is likely to ask for."
    )
    busy_work = text_file(1000, words=sentence)
    with (
        launched(1, only="translate", translator=firefox_pair, home=tmp_path) as cluster,
        httpx.Client(base_url=cluster.url, params={"api_key": KEY}, timeout=PATIENCE_S) as http,
    ):
        assert len(cluster.replicas()) == 1
        deadline_s = time.monotonic() + PATIENCE_S
        while len(cluster.replicas()) < 2:
            assert time.monotonic() < deadline_s
            upload = {"files": {"file": ("in.txt", busy_work)}, "data": {"target": "pt"}}
            job = http.post("/jobs", params={"wait": PATIENCE_S, "api_key": KEY}, **upload).json()
            assert job["status"] == "done"
