"""Runs ONNX graphs: in sessions that can be interrupted, on several cores, or on a GPU."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import onnxruntime
from numpy.typing import NDArray

from quickturn.models.onnx import gpu
from quickturn.models.onnx.gpu import GpuTensor
from quickturn.models.onnx.providers import FATAL_ONLY, is_for_gpu, open_session
from quickturn.runtime.errors import ModelError
from quickturn.runtime.lanes import ask_for_widest, current_share, step_threads
from quickturn.runtime.machine import trim_heap
from quickturn.runtime.scheduler import Steps

_ERRORS_ONLY = 3  # one of ONNX Runtime's log levels

# A step that has been interrupted this often in a row runs to its end, so a job always gets on.
MAX_INTERRUPTIONS = 50
# How long a cancelled data-parallel job may run on. More urgent work interrupts it at once.
DATA_PARALLEL_STEP_S = 0.1
# A larger model is not loaded a second time to run on one lane. Its steps take several lanes.
NARROWED_MODEL_BYTES = 200_000_000

T = TypeVar("T")
Tensor: TypeAlias = NDArray[Any]
# A `Tensor`, or a `GpuTensor` if the graph that reads it is on a GPU.
Resident: TypeAlias = Any

_log = logging.getLogger("quickturn")

onnxruntime.disable_telemetry_events()


# Sessions


_spins = ContextVar("spins", default=True)


@contextmanager
def without_spinning() -> Iterator[None]:
    """Have the sessions that are opened meanwhile sleep between nodes, to time their work alone."""
    token = _spins.set(False)
    try:
        yield
    finally:
        _spins.reset(token)


class Interruption:
    """Lets more urgent work stop a job's run between two nodes, rather than wait for its end."""

    def __init__(self) -> None:
        self.options = onnxruntime.RunOptions()
        self.options.log_severity_level = FATAL_ONLY
        # Left unset, looking this up raises a C++ exception in every run, which costs 50 µs.
        self.options.add_run_config_entry("gpu_graph_id", "-1")
        self._interruptions = 0
        self._branches: list[Interruption] = []

    def branch(self) -> "Interruption":
        """Return one for a part of the job on another thread, which is interrupted with this."""
        branch = Interruption()
        self._branches.append(branch)
        return branch

    def request(self) -> None:
        """Stop the current run. Any thread may call this."""
        if self._interruptions < MAX_INTERRUPTIONS:
            self.options.terminate = True
        for branch in self._branches:
            branch.request()

    def step(self, run: Callable[..., T], *arguments: object) -> Steps[T]:
        """Call `run` as one scheduler step, and again at the next turn if it is interrupted."""
        while True:
            yield
            try:
                result = run(*arguments)
            except Exception as error:  # its exception types share no base class
                if not self.options.terminate:
                    if isinstance(error, ModelError):
                        raise
                    raise ModelError(f"ONNX Runtime failed: {error}") from error
                self._interruptions += 1
                self.options.terminate = False
            else:
                self._interruptions = 0
                return result


@dataclass(frozen=True)
class BoundRun:
    """A run that reads and writes the same arrays each time, and so converts and copies none."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    run: Callable[[], None]


class OnnxSession:
    """One ONNX graph, set up to take turns on the cores with other models."""

    def __init__(
        self,
        path: Path,
        threads: int,
        *,
        fuse: bool = True,
        brief: bool = False,
        tiny: bool = False,
    ) -> None:
        """Load a graph, or raise `ModelError`.

        `brief` suits runs of about a millisecond whose inputs come in few shapes. A `tiny` graph
        stays on the CPU provider, as its run is shorter than a trip to a device.
        """
        options = onnxruntime.SessionOptions()
        if not fuse:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = _ERRORS_ONLY
        # Threads spin between the nodes of one run, and sleep as soon as it ends.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not _spins.get():
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # Every input length is new, and each session's arena would keep its own peak for ever.
        options.enable_mem_pattern = brief
        options.enable_cpu_mem_arena = False
        if brief:  # a thread that wakes late then takes a smaller share
            options.add_session_config_entry("session.dynamic_block_base", "4")
        self.on_gpu = is_for_gpu(path.parent)
        if self.on_gpu:
            gpu.adapt(options)
        try:
            self._session = open_session(path, options, on_cpu=tiny)
        except ModelError:
            raise
        except Exception as error:  # its exception types share no base class
            raise ModelError(f"ONNX Runtime cannot load {path}: {error}") from error
        self.inputs: list[str] = [node.name for node in self._session.get_inputs()]
        self._outputs: list[str] = [node.name for node in self._session.get_outputs()]
        self._threads = 1 if self.on_gpu else threads
        self._open_narrow = partial(OnnxSession, path, fuse=fuse, brief=brief)
        self._narrow: OnnxSession | None = None
        self._narrowing = threading.Lock()  # taken once, and never released
        model_bytes = sum(file.stat().st_size for file in path.parent.glob("*.onnx*"))
        self._is_large = model_bytes > NARROWED_MODEL_BYTES

    def __call__(self, *inputs: Tensor, stop: Interruption | None = None) -> list[Tensor]:
        """Run the graph. Inputs and outputs are in the graph's order."""
        feed = dict(zip(self.inputs, inputs, strict=True))
        session = self._for_this_step()
        with gpu.wording_errors() if self.on_gpu else nullcontext():
            outputs: list[Tensor] = session.run(self._outputs, feed, stop and stop.options)
        return outputs

    def keep(
        self, *inputs: Tensor | GpuTensor, stop: Interruption | None = None
    ) -> list[GpuTensor]:
        """Run a GPU's graph, and leave its outputs there."""
        return gpu.run_keeping(self._session, inputs, stop and stop.options)

    def bind(self, inputs: list[Resident], outputs: list[Resident], stop: Interruption) -> BoundRun:
        """Prepare a run on fixed arrays.

        The last outputs may be left out. An input that is also an output changes in place.
        """
        if self.on_gpu:
            return BoundRun(inputs, outputs, gpu.bind(self._session, inputs, outputs, stop.options))
        session = self._for_this_step()
        binding = session.io_binding()
        for bind, names, arrays in (
            (binding.bind_input, self.inputs, inputs),
            (binding.bind_output, self._outputs, outputs),
        ):
            for name, array in zip(names, arrays, strict=False):
                assert array.flags.c_contiguous
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        run = partial(session.run_with_iobinding, binding, stop.options)
        return BoundRun(inputs, outputs, run)

    def _for_this_step(self) -> Any:
        """Return the session that fits the step's share of the cores.

        A session's threads are fixed, so all the steps that have less than the widest share use a
        second one, of one lane's threads. It loads in the background when it is first wanted.
        """
        share = current_share()
        if not share or share.threads >= self._threads:
            return self._session
        if self._narrow:
            return self._narrow._session
        if self._is_large:
            ask_for_widest()
        elif self._narrowing.acquire(blocking=False):
            threading.Thread(target=self._load_narrow, args=[share.lane_threads]).start()
        return self._session

    def _load_narrow(self, threads: int) -> None:
        try:
            self._narrow = self._open_narrow(threads)
            trim_heap()  # loading leaves as much again of freed memory
        except ModelError as error:  # its files were removed, or memory ran out
            self._is_large = True
            _log.warning("%s Its steps will take several lanes.", error)


# Data-parallel runs


def run_data_parallel(
    starts: Sequence[Callable[[Interruption], Steps[T]]],
    stop: Interruption,
    step_s: float = DATA_PARALLEL_STEP_S,
) -> Steps[list[T]]:
    """Run several jobs as one scheduler job, each on a thread of its own.

    A small model's nodes are too short to share between threads: two threads in one run gain about
    half, where two runs of one thread gain nearly double. With fewer threads, they take turns.
    """
    jobs = [start(stop.branch()) for start in starts]
    results: dict[Steps[T], T] = {}

    def advance(job: Steps[T], until_s: float) -> None:
        try:
            next(job)
            while not stop.options.terminate and time.monotonic() < until_s:
                next(job)
        except StopIteration as end:
            results[job] = end.value

    with ThreadPoolExecutor(len(jobs), "quickturn-batch", _lower_thread_priority) as threads:
        unfinished = jobs
        while unfinished:
            yield
            count = step_threads(len(unfinished))
            step = partial(advance, until_s=time.monotonic() + step_s)
            list(threads.map(step, unfinished[:count]))  # waits for all, and raises any error
            in_turn = unfinished[count:] + unfinished[:count]
            unfinished = [job for job in in_turn if job not in results]
            stop.options.terminate = False
    return [results[job] for job in jobs]


def _lower_thread_priority() -> None:
    """Let the event loop have a core as soon as it wakes, though these threads fill them all."""
    if sys.platform == "linux":  # elsewhere it would apply to the whole process
        with suppress(OSError):
            os.nice(5)
