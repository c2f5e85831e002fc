"""`doctor`'s checks of what differs between systems. They need no model."""

import asyncio
import multiprocessing
import os
import platform
import socket
from collections.abc import Callable
from contextlib import closing

from quickturn.cli.output import row
from quickturn.models.native_paths import plain_folder
from quickturn.runtime.errors import QuickturnError, describe_os_error
from quickturn.runtime.machine import lacks_avx2
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.listener import Port, Tls

OLDEST_MACOS = 14
WORKER_PATIENCE_S = 60


def check_system(settings: Settings) -> list[str]:
    """Print a row for each check that applies here, and return the labels of those that failed."""
    checks: dict[str, Callable[[Settings], str]] = {
        "processor": _processor,
        "llama.cpp": _llama_cpp,
        "paths": _paths,
        "restart": _restart,
    }
    if platform.system() == "Darwin":
        checks["macOS"] = _macos
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        checks["kubernetes"] = _kubernetes
    if settings.tls_certificate or settings.tls_key:
        checks["tls"] = _tls
    failed = []
    for label, check in checks.items():
        try:
            row(label, check(settings))
        except QuickturnError as error:
            row(label, f"failed: {error}")
            failed.append(label)
    return failed


def _processor(_: Settings) -> str:
    if lacks_avx2():
        return f"{platform.machine()} without AVX2, which local chat and Firefox models need"
    return platform.machine()


def _llama_cpp(_: Settings) -> str:
    """Say whether it loads. If not, only a local chat model fails, and does so by itself."""
    from quickturn.models.llama.library import library

    try:
        library()
    except QuickturnError as error:
        return str(error)
    return "loads"


def _paths(settings: Settings) -> str:
    from piper.phonemize_espeak import ESPEAK_DATA_DIR

    folders = [ESPEAK_DATA_DIR, *filter(os.path.isdir, [settings.cache])]
    linked = [str(folder) for folder in folders if plain_folder(folder) != folder]
    return f"libraries open {' and '.join(linked)} through a link" if linked else "plain"


def _restart(settings: Settings) -> str:
    """Hand a loopback port to two workers in turn, as `serve` does after a crash."""
    context = multiprocessing.get_context("spawn")
    with closing(Port(settings.model_copy(update={"host": "127.0.0.1", "port": 0}))) as port:
        for _ in range(2):
            worker = context.Process(target=_accept_once, args=[port], daemon=True)
            worker.start()
            try:
                with socket.create_connection(port.listener.getsockname()):
                    worker.join(WORKER_PATIENCE_S)
            except OSError as error:
                raise QuickturnError(f"Cannot connect: {describe_os_error(error)}.") from None
            finally:
                worker.kill()
                worker.join()
            if worker.exitcode:
                raise QuickturnError("A worker could not take over the port.")
            port.prepare_for_restart()
    return "a new worker takes over the port"


def _accept_once(port: Port) -> None:
    async def accept() -> None:
        port.listener.setblocking(False)
        connection, _ = await asyncio.get_running_loop().sock_accept(port.listener)
        connection.close()

    asyncio.run(accept())


def _macos(_: Settings) -> str:
    version = platform.mac_ver()[0]
    if int(version.partition(".")[0]) < OLDEST_MACOS or platform.machine() != "arm64":
        raise QuickturnError(f"It needs macOS {OLDEST_MACOS} or later, and a Python for arm64.")
    return version


def _kubernetes(settings: Settings) -> str:
    notes = []
    if "QUICKTURN_SERVICE_HOST" in os.environ:
        notes.append("the variables of the Service named quickturn are ignored")
    folders = [settings.cache, *settings.cache.parents[:-1]]
    volume = next(filter(os.path.ismount, folders), None)
    if volume and not any(settings.cache.glob("models/*")):
        notes.append(f"the volume at {volume} has no models, and hides any that the image has")
    return "; ".join(notes) or "nothing is in the way"


def _tls(settings: Settings) -> str:
    Tls.of(settings)
    return "the certificate and its key load"
