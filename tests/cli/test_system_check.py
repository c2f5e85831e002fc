"""What `doctor` and `health` say of a system, and what a local chat model needs of one."""

import os
import platform
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from quickturn.cli import system_check
from quickturn.cli.health import health
from quickturn.models.llama import library
from quickturn.models.marian import reference_engine
from quickturn.runtime import machine
from quickturn.runtime.errors import ModelError, QuickturnError
from quickturn.runtime.settings import Settings
from quickturn.server.hosting import listener
from quickturn.server.hosting.sharing import Share
from tests.serving import running


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="AVX2 is x86's")
def test_without_avx2_the_default_chat_model_is_refused_before_its_download(tmp_path):
    program = "import quickturn; list(quickturn.Engine().chat('Hi'))"
    variables = {
        "NPY_DISABLE_CPU_FEATURES": "X86_V3",
        "QUICKTURN_CACHE": str(tmp_path),
        "HF_HUB_OFFLINE": "1",
    }
    done = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | variables, capture_output=True, text=True
    )
    assert "needs a processor with AVX2" in done.stderr.splitlines()[-1]


def test_without_avx2_fxtranslate_is_never_run(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "lacks_avx2", lambda: True)
    with pytest.raises(ModelError, match="Firefox model, needs a processor with AVX2"):
        reference_engine(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Its advice differs")
def test_a_missing_openmp_is_named(monkeypatch):
    def dlopen(*_):
        raise OSError("libgomp.so.1: cannot open shared object file")

    monkeypatch.setattr(library.ffi, "dlopen", dlopen)
    with pytest.raises(ModelError, match="install libgomp1"):
        library.library.__wrapped__()


def test_on_windows_each_worker_gets_a_new_socket_on_the_same_port(monkeypatch):
    monkeypatch.setattr(listener, "SOCKET_OUTLIVES_WORKER", False)
    with closing(listener.Port(Settings(port=0))) as port:
        first = port.listener
        address = first.getsockname()
        port.prepare_for_restart()
        assert port.listener is not first and first.fileno() == -1
        socket.create_connection(address).close()


def test_an_old_macos_fails_and_a_pods_empty_volume_is_named(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(system_check, "_restart", lambda _: "")
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(os.path, "ismount", lambda path: path == tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "kubernetes")
    settings = Settings(cache=tmp_path / "models")
    for version, failed in ("13.7", ["macOS"]), ("14.1", []):
        monkeypatch.setattr(platform, "mac_ver", lambda version=version: (version, "", ""))
        assert system_check.check_system(settings) == failed
    assert f"the volume at {tmp_path} has no models" in capsys.readouterr().out


@pytest.mark.parametrize("has_tls", [False, True])
def test_health_follows_the_settings_and_the_servers_state(engine, monkeypatch, tmp_path, has_tls):
    tls = None
    if has_tls:
        path = Share.open(Settings(home=tmp_path), "127.0.0.1").certificate.path
        monkeypatch.setenv("QUICKTURN_TLS_CERTIFICATE", str(path))
        tls = listener.Tls(path)
    is_warm = False
    with running(engine, lambda: is_warm, tls=tls) as url:
        port = int(url.rpartition(":")[2])
        with pytest.raises(QuickturnError, match="answers 503"):
            health(port)
        is_warm = True
        health(port)
