"""Runs ONNX graphs: on which provider, in sessions that can be interrupted, and on several cores.

The `provider` setting holds for the whole process, as the libraries behind a provider do. It also
decides where llama.cpp and sherpa-onnx run.
"""

import json
import logging
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import onnxruntime
from numpy.typing import NDArray

from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.lanes import ask_for_widest, current_share, step_threads
from quickturn.runtime.machine import trim_heap
from quickturn.runtime.scheduler import Steps
from quickturn.runtime.settings import Provider

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_PROVIDER_NAMES = {
    "cuda": _CUDA,
    "tensorrt": "TensorrtExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
_PROVIDER_NEEDS = {
    "cuda": "an NVIDIA GPU, and 'onnxruntime-gpu[cuda,cudnn]' installed in place of onnxruntime",
    "tensorrt": "an NVIDIA GPU, TensorRT's libraries, and 'onnxruntime-gpu[cuda,cudnn]' "
    "installed in place of onnxruntime",
    "openvino": "onnxruntime-openvino installed in place of onnxruntime",
    "coreml": "macOS, where onnxruntime includes it",
}
# ONNX Runtime's log levels.
_ERRORS_ONLY = 3
_FATAL_ONLY = 4

# A step that has been interrupted this often in a row runs to its end, so a job always gets on.
MAX_INTERRUPTIONS = 50
# How long a cancelled data-parallel job may run on. More urgent work interrupts it at once.
DATA_PARALLEL_STEP_S = 0.1
# A larger model is not loaded a second time to run on one lane. Its steps take several lanes.
NARROWED_MODEL_BYTES = 200_000_000

T = TypeVar("T")
Tensor: TypeAlias = NDArray[Any]

_log = logging.getLogger("quickturn")
_chosen: Provider = "auto"
_engine_cache = Path()
_node_counts: dict[Path, Counter[str]] = {}  # for each loaded file, by the provider that runs them

onnxruntime.disable_telemetry_events()


# Providers


def use_provider(provider: Provider, cache: Path) -> None:
    """Set the provider for every later session, or raise `InputError` if it cannot start.

    Left to itself, ONNX Runtime would quietly run everything on the CPU.
    """
    global _chosen, _engine_cache
    _engine_cache = cache / "tensorrt"
    if provider in _PROVIDER_NAMES:
        cause = _why_unusable(provider)
        if cause:
            raise InputError(f"The provider {provider} needs {_PROVIDER_NEEDS[provider]}. {cause}")
    _chosen = provider


def open_session(path: Path, options: Any, *, on_cpu: bool) -> tuple[Any, bool]:
    """Open a graph on the chosen provider. Return the session and whether it is all on the CPU."""
    if on_cpu or _chosen not in _PROVIDER_NAMES:
        record_placement(path, "cpu")
        return onnxruntime.InferenceSession(path, options, [_CPU]), True
    graph: Path | bytes = path
    if _chosen == "openvino":
        from quickturn.models.onnx.rewriting import for_openvino

        graph = for_openvino(path)
        folder = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder, str(path.parent))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.log_severity_level = _FATAL_ONLY  # a refusal runs to hundreds of lines
    try:
        session = _open_on(graph, options, _chosen)
    except Exception as error:  # its exception types share no base class
        session = onnxruntime.InferenceSession(graph, options, [_CPU])
        _log.warning("%s runs on the CPU, as %s refuses it: %.300s", path, _chosen, error)
    labels = {name: label for label, name in _PROVIDER_NAMES.items()}
    nodes = Counter[str]()
    for part in session.get_provider_graph_assignment_info():
        nodes[labels.get(part.ep_name, "cpu")] += len(part.get_nodes())
    _node_counts[path] = nodes
    return session, set(nodes) == {"cpu"}


def allows_gpu_layers() -> bool:
    """Whether llama.cpp may use a GPU. It has backends of its own, and takes any that it finds."""
    return _chosen != "cpu"


def sherpa_provider() -> str:
    """Name the provider for sherpa-onnx, whose ONNX Runtime has CUDA only in a special build."""
    if _chosen in ("cuda", "tensorrt") and "cuda" in version("sherpa-onnx"):
        return "cuda"
    return "coreml" if _chosen == "coreml" else "cpu"


def record_placement(path: Path, label: str) -> None:
    """Note that one provider runs all of a model's file."""
    _node_counts[path] = Counter([label])


def placement(model: Path | None) -> str:
    """Say what runs a model's file or folder, such as "openvino 80%, cpu 20%" of its nodes."""
    if model is None:
        return "remote"
    found = (nodes for path, nodes in _node_counts.copy().items() if model in (path, path.parent))
    nodes = sum(found, Counter[str]())
    if len(nodes) < 2:
        return next(iter(nodes), "cpu")
    return ", ".join(f"{name} {count / nodes.total():.0%}" for name, count in nodes.most_common())


def _why_unusable(provider: Provider) -> str | None:
    """Try the provider on a one-node graph, and return the reason if it fails."""
    from onnx import parser

    if _PROVIDER_NAMES[provider] not in onnxruntime.get_available_providers():
        return "The installed build lacks it."
    if provider in ("cuda", "tensorrt"):
        onnxruntime.preload_dlls()  # those that pip installed are on no library path
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    try:
        session = _open_on(parser.parse_model(text).SerializeToString(), None, provider)
    except Exception as error:
        return f"It did not start: {str(error)[:500]}"
    return None if _PROVIDER_NAMES[provider] in session.get_providers() else "It did not start."


def _open_on(graph: Path | bytes, options: Any, provider: Provider) -> Any:
    threads = options.intra_op_num_threads if options else 1
    # Every input length is new, so a search for each one's best convolution would never pay.
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})
    tensorrt = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(_engine_cache)}
    # By default it rounds to bfloat16 where it can, and pins every model to the same cores.
    exact = {"CPU": {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": "NO"}}
    openvino = {"device_type": "CPU", "num_of_threads": threads, "load_config": json.dumps(exact)}
    wanted: dict[str, list[tuple[str, object]]] = {
        "cuda": [cuda],
        "tensorrt": [(_PROVIDER_NAMES["tensorrt"], tensorrt), cuda],
        "openvino": [(_PROVIDER_NAMES["openvino"], openvino)],
        "coreml": [(_PROVIDER_NAMES["coreml"], {"ModelFormat": "MLProgram"})],
    }
    order = [*wanted[provider], _CPU]
    return onnxruntime.InferenceSession(graph, options, order, enable_fallback=False)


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
        self.options.log_severity_level = _FATAL_ONLY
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
        try:
            self._session, self._on_cpu = open_session(path, options, on_cpu=tiny)
        except Exception as error:  # its exception types share no base class
            raise ModelError(f"ONNX Runtime cannot load {path}: {error}") from error
        self.inputs: list[str] = [node.name for node in self._session.get_inputs()]
        self._outputs: list[str] = [node.name for node in self._session.get_outputs()]
        self._threads = threads if self._on_cpu else 1
        self._open_narrow = partial(OnnxSession, path, fuse=fuse, brief=brief)
        self._narrow: OnnxSession | None = None
        self._narrowing = threading.Lock()  # taken once, and never released
        model_bytes = sum(file.stat().st_size for file in path.parent.glob("*.onnx*"))
        self._is_large = model_bytes > NARROWED_MODEL_BYTES

    def __call__(self, *inputs: Tensor, stop: Interruption | None = None) -> list[Tensor]:
        """Run the graph. Inputs and outputs are in the graph's order."""
        feed = dict(zip(self.inputs, inputs, strict=True))
        session = self._for_this_step()
        outputs: list[Tensor] = session.run(self._outputs, feed, stop and stop.options)
        return outputs

    def bind(self, inputs: list[Tensor], outputs: list[Tensor], stop: Interruption) -> BoundRun:
        """Prepare a run on fixed arrays.

        The last outputs may be left out. An input that is also an output changes in place.
        """
        if not self._on_cpu:
            return BoundRun(inputs, outputs, partial(self._run_into, inputs, outputs, stop))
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

    def _run_into(self, inputs: list[Tensor], outputs: list[Tensor], stop: Interruption) -> None:
        """Run without a binding, since a device copies a bound input and misses later writes."""
        for array, result in zip(outputs, self(*inputs, stop=stop), strict=False):
            array[...] = result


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
