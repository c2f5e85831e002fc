"""Reads Marian's binary formats: a model's tensors, and a lexical shortlist."""

import math
from dataclasses import dataclass

import numpy as np

from quickturn.models.graphs.sessions import Tensor
from quickturn.runtime.errors import ModelError

_TEXT, _FLOAT32, _INTGEMM8 = 0x101, 0x404, 0x4101
_SHORTLIST_MAGIC = 0xF11A48D5013417F5


class _Reader:
    def __init__(self, content: bytes | memoryview, kind: str) -> None:
        self._rest, self._kind = memoryview(content), kind

    def take(self, size: int) -> memoryview:
        self.expect(0 <= size <= len(self._rest), "it is cut short")
        taken, self._rest = self._rest[:size], self._rest[size:]
        return taken

    def array(self, dtype: str, count: int) -> Tensor:
        return np.frombuffer(self.take(count * np.dtype(dtype).itemsize), dtype)

    def expect(self, passed: object, failure: str) -> None:
        if not passed:
            raise ModelError(f"This is not a whole Marian {self._kind}: {failure}.")


@dataclass(frozen=True)
class MarianCheckpoint:
    options: dict[str, str]
    tensors: dict[str, Tensor]  # matrices are [outputs, inputs]
    steps: dict[str, Tensor]  # what one level is worth, for each tensor that was stored in int8


def read_checkpoint(content: bytes) -> MarianCheckpoint:
    reader = _Reader(content, "model")
    version, count = reader.array("<u8", 2).tolist()
    reader.expect(version == 1, "its format version is not 1")
    headers = reader.array("<u8", 4 * count).reshape(-1, 4).tolist()
    names = [_text(reader.take(length)) for length, *_ in headers]
    shapes = [reader.array("<u4", rank).tolist() for _, _, rank, _ in headers]
    reader.take(reader.array("<u8", 1).item())
    found = MarianCheckpoint({}, {}, {})
    for name, shape, (_, kind, _, size) in zip(names, shapes, headers, strict=True):
        item = _Reader(data := reader.take(size), "model")
        reader.expect(len(shape) in (1, 2) and all(shape), f"{name!r} has a bad shape")
        if kind == _TEXT:
            lines = (line.partition(":") for line in _text(data).splitlines())
            found.options.update({key: value.strip(' "') for key, _, value in lines})
        elif kind == _FLOAT32:
            found.tensors[name] = item.array("<f4", math.prod(shape))
        else:
            reader.expect(kind == _INTGEMM8, f"{name!r} is neither int8 nor float32")
            levels, [per_unit] = item.array("i1", math.prod(shape)), item.array("<f4", 1)
            reader.expect(1e-30 < per_unit < np.inf, f"{name!r} has a bad scale")
            found.steps[name] = step = np.array(1 / per_unit, np.float32)
            # Matrices are stored transposed under their old shape, and embeddings as they are.
            found.tensors[name] = levels.reshape(shape[:: 1 if "Wemb" in name else -1]) * step
    return found


@dataclass(frozen=True)
class Lexicon:
    """The target tokens that each source token may turn into."""

    common: int  # this many of the most frequent are always allowed
    offsets: Tensor
    targets: Tensor


def read_lexicon(content: bytes, source_size: int, target_size: int) -> Lexicon:
    reader = _Reader(content, "shortlist")
    magic, _, common, _, offset_count, target_count = reader.array("<u8", 6).tolist()
    reader.expect(magic == _SHORTLIST_MAGIC, "it does not start like one")
    offsets, targets = reader.array("<u8", offset_count), reader.array("<u4", target_count)
    reader.expect(offset_count and offsets.max() <= target_count, "an offset is out of range")
    reader.expect(targets.max(initial=0) < target_size, "it is for a larger vocabulary")
    offsets = np.pad(offsets, (0, max(source_size + 1 - offset_count, 0)), "edge")
    return Lexicon(min(common, target_size), offsets.astype(np.int64), targets)


def _text(data: memoryview) -> str:
    return bytes(data).rstrip(b"\0").decode(errors="replace")
