"""Where models run: the `provider` setting, for ONNX Runtime, llama.cpp and sherpa-onnx.

It holds for the whole process, as the libraries behind a provider do.
"""

import json
import logging
from collections import Counter
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnxruntime

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Provider

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_NAMES = {
    "cuda": _CUDA,
    "tensorrt": "TensorrtExecutionProvider",
    "openvino": "OpenVINOExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
_NEEDS = {
    "cuda": "an NVIDIA GPU, and 'onnxruntime-gpu[cuda,cudnn]' installed in place of onnxruntime",
    "tensorrt": "an NVIDIA GPU, TensorRT's libraries, and 'onnxruntime-gpu[cuda,cudnn]' "
    "installed in place of onnxruntime",
    "openvino": "onnxruntime-openvino installed in place of onnxruntime",
    "coreml": "macOS, where onnxruntime includes it",
}
_FATAL_ONLY = 4

_log = logging.getLogger("quickturn")
_chosen: Provider = "auto"
_engine_cache = Path()
_nodes: dict[Path, Counter[str]] = {}  # of each file that has been loaded, by what runs them


def use(provider: Provider, cache: Path) -> None:
    """Left to itself, ONNX Runtime would run everything on the CPU if the provider cannot start."""
    global _chosen, _engine_cache
    _engine_cache = cache / "tensorrt"
    if provider in _NAMES and (cause := _obstacle(provider)):
        raise InputError(f"The provider {provider} needs {_NEEDS[provider]}. {cause}")
    _chosen = provider


def open_session(path: Path, options: Any, *, on_cpu: bool) -> tuple[Any, bool]:
    """A session, and whether all of it runs on the CPU provider."""
    if on_cpu or _chosen not in _NAMES:
        place(path, "cpu")
        return onnxruntime.InferenceSession(path, options, [_CPU]), True
    graph: Path | bytes = path
    if _chosen == "openvino":
        from quickturn.models.graphs.openvino_graphs import for_openvino

        graph = for_openvino(path)
        folder = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder, str(path.parent))
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.log_severity_level = _FATAL_ONLY  # a refusal runs to hundreds of lines
    try:
        session = _open(graph, options, _chosen)
    except Exception as error:  # its exception types share no base class
        session = onnxruntime.InferenceSession(graph, options, [_CPU])
        _log.warning("%s runs on the CPU, as %s refuses it: %.300s", path, _chosen, error)
    labels = {name: label for label, name in _NAMES.items()}
    _nodes[path] = nodes = Counter[str]()
    for part in session.get_provider_graph_assignment_info():
        nodes[labels.get(part.ep_name, "cpu")] += len(part.get_nodes())
    return session, set(nodes) == {"cpu"}


def allows_gpu_layers() -> bool:
    """llama.cpp has GPU backends of its own, and uses whichever its build has."""
    return _chosen != "cpu"


def for_sherpa() -> str:
    """It brings an ONNX Runtime of its own, which has CUDA only in a special build."""
    if _chosen in ("cuda", "tensorrt") and "cuda" in version("sherpa-onnx"):
        return "cuda"
    return "coreml" if _chosen == "coreml" else "cpu"


def place(path: Path, label: str) -> None:
    _nodes[path] = Counter([label])


def placement(model: Path | None) -> str:
    """What runs a model's file or folder, such as "openvino 80%, cpu 20%" of its nodes."""
    if model is None:
        return "remote"
    found = (nodes for path, nodes in _nodes.copy().items() if model in (path, path.parent))
    nodes = sum(found, Counter[str]())
    if len(nodes) < 2:
        return next(iter(nodes), "cpu")
    return ", ".join(f"{name} {count / nodes.total():.0%}" for name, count in nodes.most_common())


def _obstacle(provider: Provider) -> str | None:
    from onnx import parser

    if _NAMES[provider] not in onnxruntime.get_available_providers():
        return "The installed build lacks it."
    if provider in ("cuda", "tensorrt"):
        onnxruntime.preload_dlls()  # those that pip installed are on no library path
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    try:
        session = _open(parser.parse_model(text).SerializeToString(), None, provider)
    except Exception as error:
        return f"It did not start: {str(error)[:500]}"
    return None if _NAMES[provider] in session.get_providers() else "It did not start."


def _open(graph: Path | bytes, options: Any, provider: Provider) -> Any:
    threads = options.intra_op_num_threads if options else 1
    # Every input length is new, so a search for each one's best convolution would never pay.
    cuda = (_CUDA, {"cudnn_conv_algo_search": "HEURISTIC"})
    tensorrt = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(_engine_cache)}
    # By default it rounds to bfloat16 where it can, and pins every model to the same cores.
    exact = {"CPU": {"INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": "NO"}}
    openvino = {"device_type": "CPU", "num_of_threads": threads, "load_config": json.dumps(exact)}
    wanted: dict[str, list[tuple[str, object]]] = {
        "cuda": [cuda],
        "tensorrt": [(_NAMES["tensorrt"], tensorrt), cuda],
        "openvino": [(_NAMES["openvino"], openvino)],
        "coreml": [(_NAMES["coreml"], {"ModelFormat": "MLProgram"})],
    }
    order = [*wanted[provider], _CPU]
    return onnxruntime.InferenceSession(graph, options, order, enable_fallback=False)
