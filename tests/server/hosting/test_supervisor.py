"""A real supervisor over a worker that loads no model. cli/test_serve.py has the whole server."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")

SCRIPT = """
import atexit, os, sys, time
from quickturn.runtime.errors import QuickturnError
from quickturn.server.hosting import supervisor

def work(parent):
    if sys.argv[2] == ("fails-later" if parent.restarted else "fails"):
        raise QuickturnError("No model.")
    if sys.argv[2] == "crashes":
        os.kill(os.getpid(), 9)
    if sys.argv[2] == "cleans-up":
        atexit.register(print, "cleaned up")
    parent.report_ready()
    print(os.getpid(), flush=True)
    while not parent.stop_signal or sys.argv[2] == "hangs":
        time.sleep(0.01)
    print("stopped by", parent.stop_signal, flush=True)

if __name__ == "__main__":
    supervisor.START_METHOD, supervisor.CLOSING_S = sys.argv[1], float(sys.argv[3])
    try:
        supervisor.Supervisor(work, drain_s=0).run()
    except QuickturnError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        os._exit(130)
"""
Start = Callable[..., subprocess.Popen[str]]


@pytest.fixture(params=["fork", "spawn"])
def start(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Start]:
    (script := tmp_path / "supervised.py").write_text(SCRIPT)
    with ExitStack() as stack:

        def start(behaviour: str = "works", closing_s: float = 60) -> subprocess.Popen[str]:
            process = subprocess.Popen(
                [sys.executable, script, request.param, behaviour, str(closing_s)],
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def worker_of(process: subprocess.Popen[str]) -> psutil.Process:
    assert process.stdout
    return psutil.Process(int(process.stdout.readline()))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_crashed_worker_is_replaced_and_a_group_s_signal_counts_once(
    start: Start, number: int
) -> None:
    worker_of(process := start()).kill()
    assert worker_of(process).ppid() == process.pid
    os.killpg(process.pid, number)
    out, err = process.communicate(timeout=30)
    assert (process.returncode, out) == (0, f"stopped by {number}\n")
    assert "signal 9" in err and err.endswith("Another starts now.\n")


@pytest.mark.parametrize(("behaviour", "cause"), [("fails", "No model."), ("crashes", "signal 9")])
def test_a_failure_at_the_start_is_told_once(start: Start, behaviour: str, cause: str) -> None:
    process = start(behaviour)
    [line] = process.communicate(timeout=30)[1].splitlines()
    assert cause in line and process.returncode == 1


def test_later_failures_are_tried_again_after_a_wait_that_a_signal_ends(start: Start) -> None:
    worker_of(process := start("fails-later")).kill()
    assert process.stderr and process.stderr.readline().endswith("Another starts now.\n")
    assert process.stderr.readline() == "No model. Another starts in 1 s.\n"
    process.terminate()
    assert process.wait(30) in (0, 130)  # the latter if the next worker was already starting


def test_the_worker_does_not_outlive_a_killed_supervisor(start: Start) -> None:
    worker_of(process := start("hangs"))
    process.kill()
    assert process.communicate(timeout=30)[0] == ""  # the pipe ends when no process holds it


def test_a_second_signal_stops_at_once(start: Start) -> None:
    worker = worker_of(process := start("hangs"))
    until_s = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < until_s:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    assert process.returncode == 130 and not worker.is_running()


def test_a_worker_that_will_not_stop_is_killed(start: Start) -> None:
    worker = worker_of(process := start("hangs", closing_s=0))
    process.terminate()
    assert "did not stop" in process.communicate(timeout=30)[1]
    assert process.returncode == 1 and not worker.is_running()


def test_a_worker_runs_its_exit_handlers(start: Start) -> None:
    process = start("cleans-up")
    worker_of(process)
    process.terminate()
    assert process.communicate(timeout=60)[0].endswith("cleaned up\n")
