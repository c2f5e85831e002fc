import asyncio
import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlencode

import httpx
import psutil
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from quickturn.engine import Engine
from quickturn.server.hosting.sharing import Certificate
from tests.harness.realtime_client import over_webrtc
from tests.translating import T5

Serve = Callable[..., subprocess.Popen[str]]

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")


@pytest.fixture
def serve(engine: Engine) -> Iterator[Serve]:
    models = [f"--{name}={getattr(engine.settings, name)}" for name in ("asr", "llm", "voice")]
    with ExitStack() as stack:

        def serve(*flags: str, **variables: str) -> subprocess.Popen[str]:
            process = subprocess.Popen(
                [sys.executable, "-m", "quickturn", "serve", "--port=0", *models, *flags],
                env=os.environ | {"QUICKTURN_CACHE": str(engine.settings.cache)} | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
                preexec_fn=None if sys.platform == "win32" else _heed_ctrl_c,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield serve


def _heed_ctrl_c() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def only_message(process: subprocess.Popen[str]) -> str:
    out, err = process.communicate(timeout=60)
    assert (process.returncode, out) == (1, "")
    (line,) = err.splitlines()
    return line


@needs_signals
def test_serve_prints_its_address_logs_no_secrets_and_stops_cleanly(serve: Serve) -> None:
    process = serve("--no-fillers", QUICKTURN_API_KEYS="secret-key", QUICKTURN_DRAIN_S="0.2")
    assert process.stdout
    printed = ""
    while (line := process.stdout.readline()) and not line.startswith("Ready at "):
        printed += line
    assert "openai/whisper-base" in printed
    with httpx.Client(base_url=line.split()[-1], timeout=60) as http:
        assert http.get("/health").status_code == 200
        key = {"authorization": "Bearer secret-key"}
        assert http.post("/v1/audio/speech", json={"input": "A secret."}, headers=key).is_success
        assert http.get("/v1/models?key=secret-guess").status_code == 401
        speech = {"input": "This goes on and on. " * 900}
        with http.stream("POST", "/v1/audio/speech", json=speech, headers=key):
            process.terminate()
            assert process.communicate(timeout=30) == ("", "")
    assert process.returncode == 0


@needs_signals
@pytest.mark.usefixtures("translating")  # so that the model is built, and stderr stays empty
@pytest.mark.slow
def test_a_translation_server_loads_a_voice_on_first_use_and_logs_no_secrets(serve: Serve) -> None:
    process = serve("--only=translate", f"--translator={T5}", QUICKTURN_API_KEYS="secret-key")
    assert process.stdout
    assert process.stdout.readline().split() == ["translation", T5]
    url = process.stdout.readline().removeprefix("Ready at ").strip()
    order = {"q": "A secret.", "source": "en", "target": "de", "api_key": "secret-key"}
    with httpx.Client(base_url=url, timeout=60) as http:
        assert "Geheimnis" in http.get("/translate", params=order).text
        assert http.get("/translate", params=order | {"api_key": "guess"}).status_code == 403
        assert http.get("/translate", params=order | {"target": "ja"}).status_code == 400
        with connect(f"ws{url.removeprefix('http')}/translate/live?{urlencode(order)}") as live:
            live.send('{"q": "A secret."}')
            assert "Geheimnis" in str(live.recv())
        key = {"authorization": "Bearer secret-key"}
        assert http.post("/v1/audio/speech", json={"input": "Hi."}, headers=key).is_success
        jobs = [model["job"] for model in http.get("/health").json()["models"]]
        assert jobs == ["translation", "speech"]
    process.terminate()
    assert process.communicate(timeout=30) == ("", "")


def address(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return next(line for line in process.stdout if line.startswith("Ready at ")).split()[-1]


@needs_signals
@pytest.mark.slow
def test_a_job_outlasts_a_crash_of_the_worker_on_the_same_port(
    serve: Serve, tmp_path: Path
) -> None:
    process = serve("--only=translate", f"--translator={T5}", QUICKTURN_HOME=str(tmp_path))
    lines = [f"Parcel {number} is on its way." for number in range(300)]
    with httpx.Client(base_url=address(process), timeout=120) as http:
        upload = {"file": ("a.txt", "\n\n".join(lines).encode())}
        job = http.post("/jobs", files=upload, data={"source": "en", "target": "de"}).json()["id"]
        [worker] = psutil.Process(process.pid).children()
        worker.send_signal(signal.SIGSEGV)
        assert process.stderr and "Another starts now" in process.stderr.readline()
        result = httpx.get(f"{http.base_url}/jobs/{job}/result?wait=100", timeout=120)
    assert re.findall(r"\d+", result.raise_for_status().text) == list(map(str, range(300)))
    assert "on its way" not in result.text


@needs_signals
@pytest.mark.slow
def test_sigterm_refuses_new_work_finishes_the_old_and_waits_for_no_idle_socket(
    serve: Serve, tmp_path: Path
) -> None:
    certificate = Certificate.kept(tmp_path, []).path
    trust = ssl.create_default_context(cafile=certificate)
    process = serve(QUICKTURN_DRAIN_S="600", QUICKTURN_TLS_CERTIFICATE=str(certificate))
    url, speech = address(process), {"input": "This goes on. " * 20, "response_format": "pcm"}
    with (
        connect(f"wss{url.removeprefix('https')}/v1/realtime", ssl=trust) as idle,
        httpx.Client(base_url=url, verify=trust, http2=True, timeout=60) as http,
    ):
        whole = http.post("/v1/audio/speech", json=speech).content
        with httpx.Client(verify=trust, timeout=60) as late:

            def body() -> Iterator[bytes]:
                """The request is under way, and cannot end before the signal has been seen."""
                yield b" "
                while not http.get("/status").json()["load"]["requests"]:
                    yield b" "
                process.terminate()
                while (health := http.get("/health")).is_success:
                    time.sleep(0.02)
                assert health.json()["status"] == "draining"
                refused = http.post("/v1/audio/speech", json=speech)
                assert (refused.status_code, "retry-after" in refused.headers) == (503, True)
                yield json.dumps(speech).encode()

            kind = {"content-type": "application/json"}
            assert (
                late.post(f"{url}/v1/audio/speech", content=body(), headers=kind).content == whole
            )
        with pytest.raises(ConnectionClosedError, match="1012"):
            while idle.recv(60):
                pass
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 0)


@needs_signals
@pytest.mark.slow
async def test_ctrl_c_stops_cleanly_in_the_middle_of_a_webrtc_call(serve: Serve) -> None:
    url = address(process := serve("--only=talk"))
    async with over_webrtc(f"ws{url.removeprefix('http')}/v1/realtime"):
        process.send_signal(signal.SIGINT)
        printed = await asyncio.to_thread(process.communicate, timeout=60)
    assert (printed, process.returncode) == (("", ""), 0)


def test_a_voice_agent_imports_no_translation_api() -> None:
    script = "import sys, quickturn.server.app; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"quickturn.server.translation.requests", "quickturn.translation.service"} & set(
        imported
    )


@needs_signals
def test_ctrl_c_during_a_download_ends_without_a_traceback(serve: Serve, tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        url = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        mirrors = dict.fromkeys(("HF_ENDPOINT", "UV_DEFAULT_INDEX", "PIP_INDEX_URL"), url)
        process = serve(QUICKTURN_CACHE=str(tmp_path), HF_HUB_OFFLINE="0", **mirrors)
        silent_hub.settimeout(60)
        with silent_hub.accept()[0]:
            process.send_signal(signal.SIGINT)
            _, err = process.communicate(timeout=30)
    assert process.returncode == 130
    assert "Traceback" not in err


@pytest.mark.slow
def test_a_shared_server_speaks_https_to_whoever_has_its_link(serve: Serve, tmp_path: Path) -> None:
    flags = "--share", "--host=127.0.0.1", "--only=translate", f"--translator={T5}"
    process = serve(*flags, QUICKTURN_HOME=str(tmp_path))
    assert process.stdout
    printed = "".join(takewhile(lambda line: not line.startswith("Ready at "), process.stdout))
    [(url, key)] = re.findall(r"(https://\S+)/#key=(\S+)", printed)
    trust = ssl.create_default_context(cafile=tmp_path / "share" / "certificate.pem")
    with httpx.Client(base_url=url, verify=trust) as http:
        assert http.get("/").is_success and http.get("/status").status_code == 401
        assert http.get("/status", headers={"authorization": f"Bearer {key}"}).is_success
    assert "█" in printed


def test_a_port_in_use_is_reported_before_any_model_loads(serve: Serve) -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        message = only_message(serve(f"--port={port}", "--asr=./missing-model"))
    assert message.startswith(f"Port {port} is in use")


def test_a_public_address_needs_keys(serve: Serve) -> None:
    assert "QUICKTURN_API_KEYS" in only_message(serve("--host=0.0.0.0"))


def test_a_model_that_cannot_load_ends_the_server(serve: Serve) -> None:
    assert "missing-model" in only_message(serve("--asr=./missing-model"))
