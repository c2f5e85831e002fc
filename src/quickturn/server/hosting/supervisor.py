"""A small parent that keeps the port open, and starts the worker again when it dies.

Models run inside the worker, so a native crash or the kernel's OOM killer ends all of it.
A terminal or a service manager signals both processes, so only the parent counts signals.
"""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any, NoReturn

from quickturn.runtime.errors import QuickturnError

# A fork repeats no import and shares the parent's memory. macOS's own libraries do not survive one.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
POLL_S = 0.1  # unlike a lock, a short wait sees Ctrl-C on Windows too
BACK_OFF_S = (0, 1, 2, 4, 8, 15, 30)
STEADY_S = 60  # a worker that lasted this long is not in a loop of crashes
ECHO_S = 0.5  # `uv run` passes on a signal that its whole group has already had
CLOSING_S = 15  # after the drain, for a worker that hangs
_SIGKILL = 9  # Windows has no name for it


class SupervisorLink:
    """The supervisor, as the worker sees it."""

    def __init__(self, pipe: Any, restarted: bool) -> None:
        self._pipe = pipe  # to the supervisor: None for "ready", or an error's message
        self.restarted = restarted
        self.stop_signal: int | None = None

    def report_ready(self) -> None:
        """Say that the server is up, so that a crash from now on is followed by a restart."""
        self._pipe.send(None)

    def run(self, work: Callable[["SupervisorLink"], None]) -> NoReturn:
        """Run `work` as the worker process's main function, and exit."""
        # Not SIG_IGN, which a model's builder would inherit.
        signal.signal(signal.SIGINT, lambda *_: None)
        signal.signal(signal.SIGTERM, lambda number, _: self._stop(number))
        threading.Thread(target=self._listen, name="quickturn-parent", daemon=True).start()
        status = 0
        try:
            work(self)
        except QuickturnError as error:
            self._pipe.send(str(error))
            status = 1
        # A forked process would skip these handlers, and then wait for any library's stray thread.
        atexit._run_exitfuncs()
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)

    def _stop(self, number: int) -> None:
        self.stop_signal = self.stop_signal or number

    def _listen(self) -> NoReturn:
        """Take stop signals from the supervisor. Exit if it dies, to free the port and the jobs."""
        parent = multiprocessing.parent_process()
        assert parent
        with suppress(EOFError, OSError):
            while parent.sentinel not in wait([self._pipe, parent.sentinel]):
                self._stop(self._pipe.recv())
        os._exit(1)


class _WorkerProcess:
    """The worker, as the supervisor sees it."""

    def __init__(self, work: Callable[[SupervisorLink], None], restarted: bool) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=SupervisorLink(theirs, restarted).run, args=[work])
        self._process.start()
        theirs.close()
        self.started_s = time.monotonic()
        self.ready = False
        self._error: str | None = None

    def poll(self) -> bool:
        """Wait a moment for the worker's messages, and return whether it is alive."""
        alive: bool = self._process.is_alive()  # first, so that its last words are read
        try:
            while self._pipe.poll(POLL_S if alive else 0):
                self._error = self._pipe.recv()
                if self._error is None:
                    self.ready = True
        except (EOFError, OSError):
            self._process.join(POLL_S)
        return alive

    def stop(self, number: int) -> None:
        with suppress(OSError):  # it has just died
            self._pipe.send(number)

    def failure(self) -> str | None:
        """Return why the worker ended, or None if it ended cleanly."""
        code = self._process.exitcode
        if self._error or not code:
            return self._error
        if code > 0:
            return f"The worker ended with status {code}."
        hint = " The machine may be out of memory." if -code == _SIGKILL else ""
        return f"The worker was ended by signal {-code} ({signal.strsignal(-code)}).{hint}"

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()


class Supervisor:
    """Runs the worker process, restarts it after a crash, and stops it on a signal."""

    def __init__(
        self,
        work: Callable[[SupervisorLink], None],
        drain_s: float,
        before_restart: Callable[[], None] = lambda: None,
    ) -> None:
        """`work` can be pickled. It reports when it is ready, and returns on `stop_signal`."""
        self._work = work
        self._drain_s = drain_s
        self._before_restart = before_restart
        self._signals: list[tuple[int, float]] = []  # each with the time that it came

    def run(self) -> None:
        """Supervise until a signal. One before it is ready, or a second, is a KeyboardInterrupt."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda got, _: self._signals.append((got, time.monotonic())))
        crashes = 0
        while not self._signals:
            worker = _WorkerProcess(self._work, restarted=crashes > 0)
            try:
                while not self._signals and worker.poll():
                    pass
                if self._signals:
                    self._wind_down(worker)
                    return
            finally:
                worker.close()
            cause = worker.failure() or "The worker was stopped."
            if not (crashes or worker.ready):
                raise QuickturnError(cause)
            crashes = 1 if time.monotonic() - worker.started_s > STEADY_S else crashes + 1
            self._before_restart()
            self._back_off(cause, BACK_OFF_S[min(crashes, len(BACK_OFF_S)) - 1])

    def _back_off(self, cause: str, wait_s: float) -> None:
        when = f"in {wait_s} s" if wait_s else "now"
        with suppress(OSError):  # a log on a full disk must not end the server
            print(f"{cause} Another starts {when}.", file=sys.stderr, flush=True)
        until_s = time.monotonic() + wait_s
        while not self._signals and time.monotonic() < until_s:
            time.sleep(POLL_S)

    def _wind_down(self, worker: _WorkerProcess) -> None:
        """Pass the first signal on, and wait for the worker to end."""
        worker.poll()  # it may have become ready just now
        if not worker.ready:
            raise KeyboardInterrupt
        number, first_s = self._signals[0]
        until_s = first_s + CLOSING_S
        if number == signal.SIGTERM:
            until_s += self._drain_s
        worker.stop(number)
        while worker.poll():
            if self._signals[-1][1] > first_s + ECHO_S:
                raise KeyboardInterrupt
            if time.monotonic() > until_s:
                raise QuickturnError("The worker did not stop in time, and was killed.")
        if cause := worker.failure():
            raise QuickturnError(cause)
