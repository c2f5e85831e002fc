"""ONNX Runtime sessions, set up for taking turns on the cores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import onnxruntime
from numpy.typing import NDArray

from quickturn.models.graphs.providers import open_session
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Steps

T = TypeVar("T")
Tensor: TypeAlias = NDArray[Any]

# A step that has given way this often in a row runs to its end, so a job always gets on.
MAX_INTERRUPTIONS = 50

onnxruntime.disable_telemetry_events()


class Interruption:
    """Lets more urgent work stop a job's run between two nodes, rather than wait for its end."""

    def __init__(self) -> None:
        self.options = onnxruntime.RunOptions()
        self.options.log_severity_level = 4
        # Left unset, looking this up raises a C++ exception in every run, which costs 50 µs.
        self.options.add_run_config_entry("gpu_graph_id", "-1")
        self._given_way = 0
        self._branches: list[Interruption] = []

    def branch(self) -> "Interruption":
        """For a part of the job that runs on another thread."""
        self._branches.append(branch := Interruption())
        return branch

    def request(self) -> None:
        if self._given_way < MAX_INTERRUPTIONS:
            self.options.terminate = True
        for branch in self._branches:
            branch.request()

    def step(self, run: Callable[..., T], *arguments: object) -> Steps[T]:
        """A run that is stopped starts again at the job's next turn."""
        while True:
            yield
            try:
                result = run(*arguments)
            except Exception as error:  # its exception types share no base class
                if not self.options.terminate:
                    raise ModelError(f"ONNX Runtime failed: {error}") from error
                self._given_way += 1
                self.options.terminate = False
            else:
                self._given_way = 0
                return result


@dataclass(frozen=True)
class BoundRun:
    """A run that reads and writes the same arrays each time, and so converts and copies none."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    run: Callable[[], None]


class OnnxSession:
    def __init__(
        self,
        path: Path,
        threads: int,
        *,
        fuse: bool = True,
        brief: bool = False,
        tiny: bool = False,
    ) -> None:
        """`brief` suits runs of about a millisecond whose inputs come in few shapes.

        A `tiny` one stays on the CPU provider, as its run is shorter than a trip to a device.
        """
        options = onnxruntime.SessionOptions()
        if not fuse:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # Threads spin between the nodes of one run, and sleep as soon as it ends.
        options.add_session_config_entry("session.force_spinning_stop", "1")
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

    def __call__(self, *inputs: Tensor, stop: Interruption | None = None) -> list[Tensor]:
        """Inputs and outputs are in the graph's order."""
        feed = dict(zip(self.inputs, inputs, strict=True))
        outputs: list[Tensor] = self._session.run(self._outputs, feed, stop and stop.options)
        return outputs

    def bind(self, inputs: list[Tensor], outputs: list[Tensor], stop: Interruption) -> BoundRun:
        """The last outputs may be left out. An input that is also an output changes in place."""
        if not self._on_cpu:
            return BoundRun(inputs, outputs, partial(self._run_into, inputs, outputs, stop))
        binding = self._session.io_binding()
        for bind, names, arrays in (
            (binding.bind_input, self.inputs, inputs),
            (binding.bind_output, self._outputs, outputs),
        ):
            for name, array in zip(names, arrays, strict=False):
                assert array.flags.c_contiguous
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        run = partial(self._session.run_with_iobinding, binding, stop.options)
        return BoundRun(inputs, outputs, run)

    def _run_into(self, inputs: list[Tensor], outputs: list[Tensor], stop: Interruption) -> None:
        """A device copies an input when it is bound, and would miss what is written later."""
        for array, result in zip(outputs, self(*inputs, stop=stop), strict=False):
            array[...] = result
