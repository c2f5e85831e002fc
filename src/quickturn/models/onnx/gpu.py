"""Runs on a GPU whose tensors stay there, through ONNX Runtime's I/O binding."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import DTypeLike, NDArray

from quickturn.models.onnx.providers import FATAL_ONLY, gpu_error, gpu_memory, open_on_device

_TYPES = {"float32": "float", "float16": "float16", "int64": "int64"}
# One-node graphs, in ONNX's text format. T is the type of the tensor.
_COPY = "(T[] x) => (T[] y) {y = Identity(x)}"
_ROWS = "(T[] x, int64[N] rows) => (T[] y) {y = Gather(x, rows)}"
_FILL = "(T[1] x, int64[N] shape) => (T[] y) {y = Expand(x, shape)}"
_JOIN = "(T[] x, T[] more) => (T[] y) {y = Concat<axis = -2>(x, more)}"


@dataclass(frozen=True, eq=False)
class GpuTensor:
    """A tensor in the GPU's memory, with the few operations that a batch's state needs."""

    value: Any  # an `OrtValue`

    @staticmethod
    def of(array: NDArray[Any]) -> "GpuTensor":
        """Copy an array to the GPU."""
        return _apply(_COPY, array)

    @staticmethod
    def zeros(shape: Sequence[int], dtype: DTypeLike = np.float32) -> "GpuTensor":
        return _apply(_FILL, np.zeros(1, dtype), np.array(shape, np.int64))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.value.shape())

    @property
    def dtype(self) -> np.dtype[Any]:
        name = self.value.data_type().removeprefix("tensor(").removesuffix(")")
        return np.dtype(np.float32 if name == "float" else name)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: list[int]) -> "GpuTensor":
        """Return a copy of these rows."""
        return _apply(_ROWS, self, np.array(rows, np.int64))

    def lengthened(self, length: int) -> "GpuTensor":
        """Return a copy whose last axis but one is filled out with zeros to this length."""
        *outer, own, width = self.shape
        return _apply(_JOIN, self, GpuTensor.zeros((*outer, length - own, width), self.dtype))

    def numpy(self) -> NDArray[Any]:
        """Copy it from the GPU."""
        array = np.empty(self.shape, self.dtype)
        bind(_operation(_COPY, self.dtype.name, gpu_memory()), [self], [array], None)()
        return array


def adapt(options: Any) -> None:
    """Set a session's options for a GPU."""
    # The fusions above this level add up a layer norm in float16, which overflows.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads = 1  # the CPU only works out shapes
    options.enable_mem_pattern = False
    options.log_severity_level = FATAL_ONLY


@contextmanager
def wording_errors() -> Iterator[None]:
    """Turn a block's failure on the GPU into a `ModelError` that says so."""
    try:
        yield
    except Exception as error:  # its exception types share no base class
        raise gpu_error(error) from error


def run_keeping(
    session: Any, inputs: Sequence[NDArray[Any] | GpuTensor], options: Any
) -> list[GpuTensor]:
    """Run a graph, and leave its outputs on the GPU."""
    binding = session.io_binding()
    with wording_errors():
        for output in session.get_outputs():
            binding.bind_output(output.name, gpu_memory())
        _run(session, binding, inputs, options)
        binding.clear_binding_inputs()  # each output keeps the binding alive
        return [GpuTensor(value) for value in binding.get_outputs()]


def bind(
    session: Any,
    inputs: Sequence[NDArray[Any] | GpuTensor],
    outputs: Sequence[NDArray[Any] | GpuTensor],
    options: Any,
) -> Callable[[], None]:
    """Return a run on fixed tensors. Arrays are copied at each run, and the rest never are."""
    binding = session.io_binding()
    for node, output in zip(session.get_outputs(), outputs, strict=False):
        if isinstance(output, GpuTensor):
            binding.bind_ortvalue_output(node.name, output.value)
        else:
            assert output.flags.c_contiguous
            binding.bind_output(node.name, "cpu", 0, output.dtype, output.shape, output.ctypes.data)

    def run() -> None:
        with wording_errors():
            _run(session, binding, inputs, options)

    return run


def _run(
    session: Any, binding: Any, inputs: Sequence[NDArray[Any] | GpuTensor], options: Any
) -> None:
    """Bind the inputs and run. An array is copied when it is bound, and not when it is read."""
    for node, value in zip(session.get_inputs(), inputs, strict=True):
        if isinstance(value, GpuTensor):
            binding.bind_ortvalue_input(node.name, value.value)
        else:
            binding.bind_cpu_input(node.name, np.ascontiguousarray(value))
    session.run_with_iobinding(binding, options)


def _apply(graph: str, x: NDArray[Any] | GpuTensor, *more: NDArray[Any] | GpuTensor) -> GpuTensor:
    [result] = run_keeping(_operation(graph, x.dtype.name, gpu_memory()), [x, *more], None)
    return result


@cache
def _operation(graph: str, dtype: str, memory: str) -> Any:
    """Open a one-node graph, once for each type and each kind of `memory`."""
    from onnx import parser

    header = '<ir_version: 8, opset_import: ["" : 17]> g '
    model = parser.parse_model(header + graph.replace("T[", f"{_TYPES[dtype]}["))
    options = onnxruntime.SessionOptions()
    adapt(options)
    with wording_errors():
        return open_on_device(model.SerializeToString(), options)
