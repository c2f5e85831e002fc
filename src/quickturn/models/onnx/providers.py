"""Where models run: on the CPU, on an NVIDIA GPU, or on Core ML.

The `provider` setting holds for the whole process, as the libraries behind a provider do. It also
decides where llama.cpp and sherpa-onnx run.

A build for a GPU is the CPU's build, with a folder of float16 graphs in it. Only those graphs run
on the GPU, where the int8 ones would be slower than on the CPU.
"""

import ctypes
import logging
import sys
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.settings import Provider

FLOAT16 = "float16"  # the folder of a build that holds its graphs for a GPU
CPU = "CPUExecutionProvider"
FATAL_ONLY = 4  # one of ONNX Runtime's log levels

_NAMES = {
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
_EXTRA = "the gpu extra: pip install 'quickturn[gpu]'"
_NEEDS = {
    "cuda": f"an NVIDIA GPU with a driver for CUDA 13, and {_EXTRA}",
    "tensorrt": f"an NVIDIA GPU, TensorRT's libraries, and {_EXTRA}",
    "coreml": "macOS, where onnxruntime includes it",
}
_EFFICIENT_OR_PLAIN_ATTENTION = 2 | 16
# How ONNX Runtime's arena, CUDA, cuBLAS and cuDNN each say it.
_OUT_OF_MEMORY = ("failed to allocate", "out of memory", "alloc_failed", "allocation_failed")

_log = logging.getLogger("quickturn")


@dataclass(frozen=True)
class Device:
    """What runs the graphs that are not for the CPU alone."""

    providers: tuple[tuple[str, dict[str, Any]], ...] = ()  # with their options, in order
    memory: str | None = None  # ONNX Runtime's name for a GPU's memory


_chosen: Provider = "auto"
_device = Device()
_node_counts: dict[Path, Counter[str]] = {}  # for each loaded file, by the provider that runs them


def use_provider(provider: Provider, cache: Path) -> None:
    """Set the provider for every later session, or raise `InputError` if it cannot start.

    Left to itself, ONNX Runtime would quietly run everything on the CPU.
    """
    global _chosen, _device
    name = "cuda" if provider == "auto" and wants_gpu(provider) else provider
    if name in _NAMES and (cause := _why_unusable(name)):
        raise InputError(f"The provider {name} needs {_NEEDS[name]}. {cause}")
    _chosen = provider
    _device = _device_of(name, cache / "tensorrt")


def wants_gpu(provider: Provider) -> bool:
    """Whether a setting means a GPU. `auto` does if the gpu extra is installed and it starts."""
    return provider in ("cuda", "tensorrt") or (provider == "auto" and _finds_gpu())


def uses_gpu() -> bool:
    """Whether this process runs float16 graphs on a GPU."""
    return _device.memory is not None


def gpu_memory() -> str:
    """Return ONNX Runtime's name for the memory of the GPU in use."""
    assert _device.memory
    return _device.memory


def graphs_of(folder: Path) -> Path:
    """Return the folder of a built model's graphs: the float16 ones, if a GPU is in use."""
    if not uses_gpu():
        return folder
    if not (folder / FLOAT16).is_dir():
        _log.warning("%s runs on the CPU until it can be downloaded and built for the GPU.", folder)
        return folder
    return folder / FLOAT16


def is_for_gpu(graphs: Path) -> bool:
    """Whether a result of `graphs_of` is the folder of float16 graphs."""
    return graphs.name == FLOAT16 and uses_gpu()


def open_session(path: Path, options: Any, *, on_cpu: bool) -> Any:
    """Open a graph where it belongs, and note where its nodes went."""
    from onnxruntime import InferenceSession

    if on_cpu or not _device.providers or (uses_gpu() and not is_for_gpu(path.parent)):
        record_placement(path, "cpu")
        return InferenceSession(path, options, [CPU])
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.log_severity_level = FATAL_ONLY  # a refusal runs to hundreds of lines
    try:
        session = open_on_device(path, options)
    except Exception as error:  # its exception types share no base class
        if uses_gpu():
            raise gpu_error(error) from error
        session = InferenceSession(path, options, [CPU])
        _log.warning("%s runs on the CPU, as %s refuses it: %.300s", path, _chosen, error)
    labels = {name: label for label, name in _NAMES.items()}
    nodes = Counter[str]()
    for part in session.get_provider_graph_assignment_info():
        nodes[labels.get(part.ep_name, "cpu")] += len(part.get_nodes())
    _node_counts[path] = nodes
    return session


def open_on_device(graph: Path | bytes, options: Any, device: Device | None = None) -> Any:
    """Open a graph on a device, by default the one in use. It never falls back to the CPU."""
    from onnxruntime import InferenceSession

    order = list((device or _device).providers)  # the CPU comes last by itself
    return InferenceSession(graph, options, order, enable_fallback=False)


def gpu_error(error: Exception) -> ModelError:
    """Word a failure of ONNX Runtime on the GPU for the user."""
    cause = " ".join(str(error).split())
    if any(sign in cause.lower() for sign in _OUT_OF_MEMORY):
        return ModelError(
            "The GPU is out of memory. Stop other programs on it, name smaller models, or set "
            "provider to cpu."
        )
    return ModelError(
        f"The GPU failed: {cause[:500].rstrip('.')}. If that goes on, restart quickturn, or set "
        "provider to cpu."
    )


def preload_nvidia_libraries() -> None:
    """Load the CUDA libraries of the gpu extra, if it is installed. They are on no library path."""
    if _gpu_build():
        import onnxruntime

        with redirect_stdout(StringIO()):  # which may be carrying a translation
            onnxruntime.preload_dlls()


def allows_gpu_layers() -> bool:
    """Whether llama.cpp may use a GPU. It has backends of its own, and takes any that it finds."""
    return _chosen != "cpu"


def sherpa_provider() -> str:
    """Name the provider for sherpa-onnx, whose ONNX Runtime has CUDA only in a special build."""
    if uses_gpu() and "cuda" in version("sherpa-onnx"):
        return "cuda"
    return "coreml" if _chosen == "coreml" else "cpu"


def record_placement(path: Path, label: str) -> None:
    """Note that one provider runs all of a model's file."""
    _node_counts[path] = Counter([label])


def placement(model: Path | None) -> str:
    """Say what runs a model's file or folder, such as "cuda 80%, cpu 20%" of its nodes."""
    if model is None:
        return "remote"
    graphs = model / FLOAT16 if uses_gpu() and (model / FLOAT16).is_dir() else model
    found = (nodes for path, nodes in _node_counts.copy().items() if graphs in (path, path.parent))
    nodes = sum(found, Counter[str]())
    if len(nodes) < 2:
        return next(iter(nodes), "cpu")
    return ", ".join(f"{name} {count / nodes.total():.0%}" for name, count in nodes.most_common())


def _device_of(name: str, engine_cache: Path) -> Device:
    # Every input length is new, so cuDNN must neither search for each one's best convolution nor
    # compile an attention for it.
    options = {"cudnn_conv_algo_search": "HEURISTIC", "sdpa_kernel": _EFFICIENT_OR_PLAIN_ATTENTION}
    cuda = (_NAMES["cuda"], options)
    engines = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(engine_cache)}
    devices = {
        "cuda": Device((cuda,), "cuda"),
        "tensorrt": Device(((_NAMES["tensorrt"], engines), cuda), "cuda"),
        "coreml": Device(((_NAMES["coreml"], {"ModelFormat": "MLProgram"}),)),
    }
    return devices.get(name, Device())


@cache
def _finds_gpu() -> bool:
    """Whether the GPU works. If the extra is installed and it does not, the log says why."""
    if not _gpu_build():
        return False
    if cause := _why_unusable("cuda"):
        _log.warning("Models run on the CPU, as the GPU cannot be used. %s", cause)
    return not cause


def _gpu_build() -> str | None:
    """Return the installed version of onnxruntime-gpu, if there is one."""
    try:
        return version("onnxruntime-gpu")
    except PackageNotFoundError:
        return None


def _load_cuda(installed: str) -> str | None:
    """Load NVIDIA's libraries, and return the reason if the CUDA provider cannot follow."""
    import onnxruntime

    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "There is no NVIDIA driver."
    # The CPU's build can register the provider's library, which survives, but crashes in its runs.
    if _NAMES["cuda"] not in onnxruntime.get_available_providers():
        return (
            "onnxruntime was installed over onnxruntime-gpu. To mend that, run `pip install "
            f"--force-reinstall --no-deps onnxruntime-gpu=={installed}`, or the same with `uv pip`."
        )
    preload_nvidia_libraries()
    return None


def _why_unusable(name: str) -> str | None:
    """Try a provider on a small graph, and return the reason if it fails."""
    import numpy as np
    import onnxruntime
    from onnx import parser

    if name != "coreml" and (installed := _gpu_build()) and (cause := _load_cuda(installed)):
        return cause
    if _NAMES[name] not in onnxruntime.get_available_providers():
        return "The installed build of ONNX Runtime lacks it."
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    text = "g (float[2, 2] x) => (float[2, 2] y) {r = Relu(x) y = MatMul(r, r)}"
    graph = parser.parse_model(f"{header} {text}").SerializeToString()
    try:
        with TemporaryDirectory() as engines:
            session = open_on_device(graph, None, _device_of(name, Path(engines)))
            session.run(None, {"x": np.ones((2, 2), np.float32)})
    except Exception as error:  # its exception types share no base class
        return f"It did not start: {' '.join(str(error).split())[:500]}"
    return None if _NAMES[name] in session.get_providers() else "It did not start."
