"""A stand-in for NVIDIA's libraries, so that the real CUDA provider runs where there is no GPU.

It allocates memory and counts copies, and launches no kernel. So the provider places every node,
checks every shape and makes every copy as it would on an H100, and all that it computes is zeros.

The libraries are made by the linker alone: each symbol is the address of one of our functions.
"""

import ctypes
import re
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

OUT_OF_MEMORY = 2
CUDNN_VERSION = 91500
# In CUDA 13's cudaDeviceProp: the offset and the value of each integer that the provider reads.
PROPERTIES = {
    296: 48 << 10,  # shared memory for a block
    308: 32,  # warp size
    320: 1024,  # threads in a block, and then in each of its dimensions
    324: 1024,
    328: 1024,
    332: 64,
    336: 2**31 - 1,  # grid size
    340: 65535,
    344: 65535,
    360: 9,  # compute capability
    384: 132,  # multiprocessors
}
PROPERTIES_BYTES = 1000
_HOST_TO_DEVICE = 1
_DEVICE_TO_HOST = 2

_libc = ctypes.CDLL(None)
_libc.calloc.restype = ctypes.c_void_p
_libc.calloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
_libc.free.argtypes = [ctypes.c_void_p]
_Function = ctypes.CFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_size_t] * 6)
_MESSAGE = ctypes.create_string_buffer(b"the stand-in failed")


class CudaStandIn:
    """Loads the stand-in libraries. End the process with `os._exit`, as they call into Python."""

    def __init__(self, provider_library: Path) -> None:
        self.is_full = False
        self.copied_bytes = Counter[str]()
        own: dict[str, Callable[..., int]] = {
            "cudaMalloc": self._allocate,
            "cudaMallocHost": self._allocate,
            "cudaFree": self._free,
            "cudaFreeHost": self._free,
            "cudaMemcpy": self._copy,
            "cudaMemcpyAsync": self._copy,
            "cudaGetDeviceProperties": self._describe,
            "cudaGetErrorName": lambda *_: ctypes.addressof(_MESSAGE),
            "cudaGetErrorString": lambda *_: ctypes.addressof(_MESSAGE),
            "cudaGetDevice": _setting(0),
            "cudaGetDeviceCount": _setting(1),
            "cudaDeviceGetAttribute": _setting(1024),
            "cudaStreamCreateWithFlags": _setting(8),
            "cublasCreate_v2": _setting(8),
            "cublasLtCreate": _setting(8),
            "cudnnCreate": _setting(8),
            "cudnnGetTensorNdDescriptor": _one_by_one,
            "cudnnGetRNNTempSpaceSizes": _no_space,
            "cudnnGetVersion": lambda *_: CUDNN_VERSION,
            "cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags": _setting(1),
        }
        self._functions = {name: _Function(function) for name, function in own.items()}
        with TemporaryDirectory() as folder:
            for library, names in _imports(provider_library).items():
                self._link(Path(folder, library), names)

    def _link(self, library: Path, names: list[str]) -> None:
        succeed = _libc.pthread_getconcurrency  # which returns 0
        script = library.with_suffix(".ld")
        lines = [f"VERSION {{ {library.name} {{ global: *; }}; }}"]
        for name in names:
            address = ctypes.cast(self._functions.get(name, succeed), ctypes.c_void_p).value
            lines.append(f"{name} = {address};")
        script.write_text("\n".join(lines))
        command = ["ld", "-shared", "-soname", library.name, "-o", str(library), str(script)]
        subprocess.run([*command, "-l:libc.so.6"], check=True)  # it needs one real input
        ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)

    def _allocate(self, result: int, size: int, *_: int) -> int:
        if self.is_full:
            return OUT_OF_MEMORY
        ctypes.c_void_p.from_address(result).value = _libc.calloc(size, 1)
        return 0

    def _free(self, address: int, *_: int) -> int:
        _libc.free(address)
        return 0

    def _copy(self, target: int, _source: int, size: int, kind: int, *_: int) -> int:
        direction = {_HOST_TO_DEVICE: "up", _DEVICE_TO_HOST: "down"}.get(kind & 0xFF, "within")
        self.copied_bytes[direction] += size
        if direction == "down":
            ctypes.memset(target, 0, size)
        return 0

    def _describe(self, properties: int, *_: int) -> int:
        ctypes.memset(properties, 0, PROPERTIES_BYTES)
        for offset, value in PROPERTIES.items():
            ctypes.c_int.from_address(properties + offset).value = value
        return 0


def _setting(value: int) -> Callable[..., int]:
    """Return a function that writes the value to its first argument, and succeeds."""

    def function(result: int, *_: int) -> int:
        ctypes.c_int.from_address(result).value = value
        return 0

    return function


def _one_by_one(*arguments: int) -> int:
    """Describe any of cuDNN's tensors as having three axes of one value."""
    ctypes.c_int.from_address(arguments[3]).value = 3
    for sizes_or_strides in arguments[4:6]:
        (ctypes.c_int * 3).from_address(sizes_or_strides)[:] = [1, 1, 1]
    return 0


def _no_space(*arguments: int) -> int:
    for size in arguments[4:6]:
        ctypes.c_size_t.from_address(size).value = 0
    return 0


def _imports(provider_library: Path) -> dict[str, list[str]]:
    """List the functions that the provider takes from each of NVIDIA's libraries."""
    command = ["nm", "--dynamic", "--undefined-only", "--format=just-symbols", provider_library]
    imports: dict[str, list[str]] = defaultdict(list, {"libcurand.so.10": []})
    for symbol in subprocess.check_output(command, text=True).split():
        name, _, library = symbol.partition("@")
        if name.lstrip("_").startswith("cu"):
            imports[library or "libcuda.so.1"].append(name)
    # It looks up cuDNN's as it runs.
    found = re.findall(rb"\0(cudnn[A-Z]\w+)(?=\0)", provider_library.read_bytes())
    imports["libcudnn.so.9"] = sorted({name.decode() for name in found})
    return imports
