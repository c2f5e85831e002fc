"""Builds Kokoro from its ONNX export and its speakers' styles: a planner and a vocoder.

The vocoder is written again, in int8 and so that it can run on a few frames at a time. The original
normalises every layer over the whole utterance, so no sound can leave before all of it is made.
Here each speaker's statistics are measured once and then fixed. That leaves only convolutions, and
as none of them pads its input, chunks join exactly.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

from quickturn.models import misaki
from quickturn.models.kokoro import (
    ACCENTS,
    BINS,
    CONFIG,
    MAX_PHONEMES,
    STEPS_PER_FRAME,
    KokoroPlanner,
    excitation,
    language_of,
)
from quickturn.models.onnx.float16 import half_product, save_for_gpu
from quickturn.models.onnx.graph import CONTRIB, Graph
from quickturn.models.onnx.providers import FLOAT16
from quickturn.models.onnx.rewriting import NodeWriter, replace_nodes, subgraph
from quickturn.models.onnx.session import OnnxSession, Tensor
from quickturn.runtime.errors import ModelError
from quickturn.runtime.machine import default_threads

STRIDES = (10, 6)
DILATIONS = (1, 3, 5)
BLOCKS_PER_STAGE = 3
HEADROOM = 1.1  # other sentences reach a little further than the measured one
_END = np.iinfo(np.int64).max

# Each speaker's statistics are those of one sentence, with a pause and a spread of sounds or tones.
SAMPLES = {
    "zh": "您好，请把发票放在桌子上。",
    "en": "Thanks for calling, we should have your usual choice by Monday.",
}

_GENERATOR = "/decoder/decoder/generator/"
_DURATIONS = "/encoder/Clip_output_0"
_PITCH = "/decoder/decoder/Unsqueeze_output_0"
_FEATURES = "/decoder/decoder/decode.3/Div_4_output_0"
_TONE = f"{_GENERATOR}Concat_3_output_0"
_CONVOLUTION = re.compile(rf"{_GENERATOR}(?!istft)(.+)/Conv(?:Transpose)?_output_0")


def build(source: Path, target: Path, *, float16: bool = False) -> None:
    """Build the model file, which has `tokenizer.json` and each speaker's `.bin` beside it.

    English speakers also need misaki's dictionaries there. `float16` adds graphs for a GPU.
    """
    try:
        export = _Export(onnx.load(source))
        _write_config(source.parent, export, target)
        export.write_planner(target / "planner.onnx")
        layers = export.measure(KokoroPlanner(target, default_threads()), target / "measuring.onnx")
    except (KeyError, ValueError, DecodeError) as error:
        raise ModelError(f"{source.name} does not have the layout of Kokoro: {error}") from None
    VocoderGraph(export.convolutions, layers).write(target / "vocoder.onnx")
    if float16:
        (target / FLOAT16).mkdir()
        save_for_gpu(export.planner(), target / FLOAT16 / "planner.onnx")
        Float16VocoderGraph(export.convolutions, layers).write(target / FLOAT16 / "vocoder.onnx")


@dataclass(frozen=True)
class VocoderLayer:
    """A normalisation, the snake function `x + sin(ax)² / a`, and a convolution."""

    scale: Tensor  # [speakers, channels], of the normalisation
    shift: Tensor
    alpha: Tensor  # [channels]
    lowest: Tensor  # [channels], of what reaches the convolution
    usual: Tensor
    highest: Tensor


@dataclass(frozen=True)
class _Signal:
    """A value in the vocoder's graph, and how much unpadded convolutions have cut from it."""

    name: str  # [steps, channels]
    lost: int  # steps at each end, to the convolutions so far


class VocoderGraph(Graph):
    """Writes the vocoder from the original's weights and measured statistics."""

    def __init__(
        self, convolutions: Mapping[str, tuple[Tensor, Tensor]], layers: Mapping[str, VocoderLayer]
    ) -> None:
        """Both mappings are by the convolution's name, such as `resblocks.0/convs1.0`."""
        super().__init__({}, independent_rows=False)
        self._convolutions = convolutions
        self._layers = layers
        self._frames = self.input([None, None])
        self._tone = self.input([None, 2 * BINS])
        self._speaker = self.input([], np.int64)

    def write(self, path: Path) -> None:
        """Write the graph. Its tone runs from 3 steps before the frames to 3 steps after them."""
        x = _Signal(self._frames, 0)
        for stage, tone in enumerate(self._tones()):
            x = self._upsample(self._leaky(x, 0.1), stage)
            tone_block = f"noise_res.{stage}"
            reach = self._reach(tone_block)
            lost = max(x.lost, reach)
            x = self._add(x, self._block(self._crop(tone, lost - reach), tone_block))
            names = [f"resblocks.{stage * BLOCKS_PER_STAGE + n}" for n in range(BLOCKS_PER_STAGE)]
            lost += max(map(self._reach, names))
            blocks = [self._block(self._crop(x, lost - self._reach(n)), n).name for n in names]
            x = _Signal(self._mean(blocks), lost)
        weight, bias = self._convolutions["conv_post"]
        self.save(path, [self._filter(self._leaky(x, 0.01).name, weight, bias)])

    def _tones(self) -> tuple[_Signal, _Signal]:
        # A stride of 6 under a kernel of 12 is a kernel of 2 over rows of 6 steps.
        weight, bias = self._convolutions["noise_convs.0"]
        halves = weight.transpose(0, 2, 1).reshape(len(weight), 2, -1).transpose(0, 2, 1)
        rows = self.op("Reshape", self._tone, np.array([-1, halves.shape[1]]))
        # The original's second stage starts one step early.
        aligned = self._slice(self._tone, 4, 2)
        return (
            _Signal(self._filter(rows, halves, bias), 0),
            _Signal(self._filter(aligned, *self._convolutions["noise_convs.1"]), 0),
        )

    def _upsample(self, x: _Signal, stage: int) -> _Signal:
        """Add a transposed convolution, whose kernel is two strides long."""
        weight, bias = self._convolutions[f"ups.{stage}"]
        stride = STRIDES[stage]
        taps = weight.reshape(*weight.shape[:2], 2, stride)[:, :, ::-1].transpose(3, 1, 0, 2)
        wide = self._filter(x.name, taps.reshape(-1, len(weight), 2), np.tile(bias, stride))
        steps = self.op("Reshape", wide, np.array([-1, len(bias)]))
        return _Signal(steps, x.lost * stride + stride // 2)

    def _block(self, x: _Signal, name: str) -> _Signal:
        for index, dilation in enumerate(DILATIONS):
            inner = self._layer(x, f"{name}/convs1.{index}", dilation)
            x = self._add(x, self._layer(inner, f"{name}/convs2.{index}", 1))
        return x

    def _reach(self, block: str) -> int:
        """Return how many steps a residual block cuts from each end of its input."""
        kernel = int(self._convolutions[f"{block}/convs1.0"][0].shape[2])
        return kernel // 2 * (sum(DILATIONS) + len(DILATIONS))

    def _layer(self, x: _Signal, name: str, dilation: int) -> _Signal:
        layer = self._layers[name]
        # With u = 2ax - π/2, the snake is (u + sin u + π/2 + 1) / 2a.
        twice = 2 * layer.alpha
        scale, shift = (
            self.op("Gather", table.astype("f"), self._speaker)
            for table in (layer.scale * twice, layer.shift * twice - np.pi / 2)
        )
        u = self.op("Add", self.op("Mul", x.name, scale), shift)
        snake = self.op("Add", u, self.op("Sin", u))
        product = self._filter_snake(snake, name, dilation)
        return _Signal(product, x.lost + self._convolutions[name][0].shape[2] // 2 * dilation)

    def _filter_snake(self, snake: str, name: str, dilation: int) -> str:
        """Add a layer's convolution, given `u + sin u`."""
        layer = self._layers[name]
        weight, bias = self._convolutions[name]
        twice = 2 * layer.alpha
        # Each channel gets all 256 levels, and the weights undo that.
        step = np.maximum(layer.highest - layer.lowest, 1e-6) * HEADROOM / 255
        lowest = (layer.highest + layer.lowest) / 2 - step * 127.5
        gain = 1 / (twice * step)
        offset = ((np.pi / 2 + 1) / twice - lowest) / step
        levels = self.op("Add", self.op("Mul", snake, gain.astype("f")), offset.astype("f"))
        matrix = _matrix(weight * step[:, None])
        # Seven bits: with eight, the 16-bit sums of x86 processors without VNNI saturate.
        scales = np.abs(matrix).max(axis=0) / 63
        rounded = np.rint(matrix / scales)
        # The usual input gives the exact output, so rounding affects only the departures from it.
        usual_levels = np.tile((layer.usual - lowest) / step, weight.shape[2])
        bias = bias + weight.sum(axis=2) @ layer.usual - usual_levels @ rounded * scales
        one = np.array(1, "f")
        taps = self._taps(self.op("QuantizeLinear", levels, one), weight.shape[2], dilation)
        constants = (rounded.astype(np.int8), one, scales.astype("f"), "", "", bias.astype("f"))
        return self.op(f"{CONTRIB}.MatMulIntegerToFloat", taps, *constants)

    def _mean(self, values: list[str]) -> str:
        return self.op("Mean", *values)

    def _filter(self, x: str, weight: Tensor, bias: Tensor) -> str:
        return self.op("Gemm", self._taps(x, weight.shape[2], 1), _matrix(weight), bias)

    def _taps(self, x: str, kernel: int, dilation: int) -> str:
        """Gather the inputs under each step's kernel into one row, for a matrix product."""
        steps = self.op("Gather", self.op("Shape", x), np.array(0, np.int64))
        count = self.op("Sub", steps, np.array((kernel - 1) * dilation, np.int64))
        starts = self.op("Range", np.array(0, np.int64), count, np.array(1, np.int64))
        column = self.op("Unsqueeze", starts, np.array([1]))
        rows = self.op("Add", column, np.arange(kernel) * dilation)
        return self.op("Flatten", self.op("Gather", x, rows))

    def _add(self, a: _Signal, b: _Signal) -> _Signal:
        lost = max(a.lost, b.lost)
        return _Signal(self.op("Add", self._crop(a, lost).name, self._crop(b, lost).name), lost)

    def _crop(self, x: _Signal, lost: int) -> _Signal:
        more = lost - x.lost
        return _Signal(self._slice(x.name, more, more), lost) if more else x

    def _slice(self, x: str, first: int, last: int) -> str:
        return self.op("Slice", x, np.array([first]), np.array([-last or _END]))

    def _leaky(self, x: _Signal, slope: float) -> _Signal:
        return _Signal(self.op("LeakyRelu", x.name, alpha=slope), x.lost)


class Float16VocoderGraph(VocoderGraph):
    """The same vocoder for a GPU. The snake stays in float32, as its sine needs every digit."""

    def _filter_snake(self, snake: str, name: str, dilation: int) -> str:
        twice = 2 * self._layers[name].alpha
        x = self.op("Div", self.op("Add", snake, np.array(np.pi / 2 + 1, "f")), twice.astype("f"))
        weight, bias = self._convolutions[name]
        product = half_product(self, self._taps(x, weight.shape[2], dilation), _matrix(weight))
        return self.op("Add", product, bias)

    def _mean(self, values: list[str]) -> str:
        return self.op("Div", self.op("Sum", *values), np.array(len(values), "f"))  # CUDA has none


def _matrix(weight: Tensor) -> Tensor:
    """Rearrange a convolution's [outputs, inputs, taps] as [taps and inputs, outputs]."""
    return np.ascontiguousarray(weight.transpose(2, 1, 0).reshape(-1, len(weight)), np.float32)


def _write_config(folder: Path, export: "_Export", target: Path) -> None:
    speakers = sorted(folder.glob("*.bin"))
    styles = [np.fromfile(file, "<f4").reshape(MAX_PHONEMES, -1) for file in speakers]
    np.save(target / "styles.npy", styles)
    for initial in ACCENTS.keys() & {file.name[0] for file in speakers}:
        misaki.write_dictionary(folder, target, ACCENTS[initial])
    ids = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    config = {"ids": ids, "speakers": [f.stem for f in speakers], "harmonics": export.harmonics()}
    (target / CONFIG).write_bytes(json.dumps(config).encode())


class _Export:
    """Kokoro's original ONNX export, and the weights and statistics that we take from it."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._producers = {node.output[0]: node for node in model.graph.node}
        found = ((_CONVOLUTION.fullmatch(name), node) for name, node in self._producers.items())
        self._nodes = {name[1]: node for name, node in found if name}
        self.convolutions = {
            name: (self._weight(node.input[1]), self._weight(node.input[2]))
            for name, node in self._nodes.items()
        }

    def harmonics(self) -> list[float]:
        """Return the weight of each harmonic of the tone, and then a bias."""
        weights = self._producers[f"{_GENERATOR}m_source/l_linear/MatMul_output_0"].input[1]
        bias = "decoder.decoder.generator.m_source.l_linear.bias"
        return [float(x) for name in (weights, bias) for x in self._weight(name).ravel()]

    def planner(self) -> onnx.ModelProto:
        """Cut out the part before the vocoder."""
        inputs = [value.name for value in self._model.graph.input]
        return subgraph(self._model, inputs, [_DURATIONS, _FEATURES, _PITCH])

    def write_planner(self, path: Path) -> None:
        """Save the planner in int8."""
        planner = self.planner()
        inputs = [value.name for value in planner.graph.input]
        replace_nodes(planner.graph, "Conv", self._as_product)
        # Seven bits: with eight, the 16-bit sums of x86 processors without VNNI saturate.
        quantize_dynamic(
            subgraph(planner, inputs, [_DURATIONS, _FEATURES, _PITCH]),
            path,
            op_types_to_quantize=["MatMul", "LSTM"],
            per_channel=True,
            reduce_range=True,
        )

    def measure(self, planner: KokoroPlanner, scratch: Path) -> dict[str, VocoderLayer]:
        """Run the original vocoder for each speaker, and note what each of its layers saw."""
        names = [name for name in self._nodes if "/convs" in name]
        probes = [list(self._probes(name)) for name in names]
        wanted = list(dict.fromkeys(value for values in probes for value in values))
        onnx.save(subgraph(self._model, [_FEATURES, _TONE, "style"], wanted), scratch)
        session = OnnxSession(scratch, default_threads())
        runs = []
        scratch.unlink()
        for speaker, name in enumerate(planner.speakers):
            phonemes = planner.phonemes(speaker, SAMPLES[language_of(name)])
            _, latents = planner(speaker, phonemes, speed=1)
            steps = latents.shape[2] * STEPS_PER_FRAME + 1
            tone = excitation(latents[0, -1], planner.harmonics, 0, steps).T[None].copy()
            runs.append(session(latents[:, :-1].copy(), tone, planner.style(speaker, phonemes)))
        seen = {name: np.stack([run[n].ravel() for run in runs]) for n, name in enumerate(wanted)}
        layers = {}
        for name, values in zip(names, probes, strict=True):
            gain, shift, mean, deviation, lowest, usual, highest = (seen[value] for value in values)
            alpha = f"decoder.decoder.generator.{name.replace('/convs', '.alpha')}"
            layers[name] = VocoderLayer(
                gain / deviation,
                shift - mean * gain / deviation,
                self._weight(alpha).ravel(),
                lowest.min(axis=0),
                usual.mean(axis=0),
                highest.max(axis=0),
            )
        return layers

    def _probes(self, name: str) -> Iterator[str]:
        """Name the values to measure for one layer.

        They are the terms of `gain * (x - mean) / deviation + shift`, then the range after the
        snake.
        """
        snake = self._nodes[name].input[0]
        scaled, shift = self._producers[self._producers[snake].input[0]].input
        gain, normal = self._producers[scaled].input
        centred, deviation = self._producers[normal].input
        yield from (gain, shift, self._producers[centred].input[1], deviation)
        writer = NodeWriter(self._model.graph, f"{snake}/range")
        for kind in "Min", "Mean", "Max":
            yield writer.op(f"Reduce{kind}", snake, np.array([2]))

    def _as_product(self, node: onnx.NodeProto, writer: NodeWriter) -> str | None:
        """Rewrite a wide convolution as a matrix product, the only kind that is quick in int8."""
        weight = self._weight(node.input[1])
        outputs, inputs, kernel = weight.shape
        if kernel == 1 or inputs < 256:  # a kernel of 1 takes raw hertz beside small values
            return None
        padded = writer.op("Pad", node.input[0], np.array([0, 0, kernel // 2] * 2))
        steps = writer.op("Transpose", padded, perm=[0, 2, 1])
        taps = []
        for tap in range(kernel):
            end = tap + 1 - kernel if tap < kernel - 1 else 2**62  # the last runs to the end
            taps.append(writer.op("Slice", steps, np.array([tap]), np.array([end]), np.array([1])))
        matrix = weight.transpose(2, 1, 0).reshape(-1, outputs)
        product = writer.op("MatMul", writer.op("Concat", *taps, axis=2), matrix)
        if len(node.input) > 2:
            product = writer.op("Add", product, node.input[2])
        return writer.op("Transpose", product, perm=[0, 2, 1])

    def _weight(self, name: str) -> Tensor:
        return numpy_helper.to_array(self._stored[name])
