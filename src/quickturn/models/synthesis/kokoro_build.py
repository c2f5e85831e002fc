"""Builds Kokoro from its ONNX export and its speakers' styles: a planner and a vocoder."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

from quickturn.models.graphs.graph_parts import NodeWriter, replace_nodes, subgraph
from quickturn.models.graphs.sessions import OnnxSession, Tensor
from quickturn.models.synthesis.kokoro import CONFIG, MAX_PHONEMES, KokoroPlanner
from quickturn.models.synthesis.kokoro_signal import STEPS_PER_FRAME, excitation
from quickturn.models.synthesis.kokoro_vocoder import VocoderGraph, VocoderLayer
from quickturn.runtime.errors import ModelError
from quickturn.runtime.machine import default_threads

# Each speaker's statistics are those of this sentence, which has all four tones and a pause.
SAMPLE = "您好，请把发票放在桌子上。"

_GENERATOR = "/decoder/decoder/generator/"
_DURATIONS, _PITCH = "/encoder/Clip_output_0", "/decoder/decoder/Unsqueeze_output_0"
_FEATURES, _TONE = "/decoder/decoder/decode.3/Div_4_output_0", f"{_GENERATOR}Concat_3_output_0"
_CONVOLUTION = re.compile(rf"{_GENERATOR}(?!istft)(.+)/Conv(?:Transpose)?_output_0")


def build(source: Path, target: Path) -> None:
    """`source` is the model, with `tokenizer.json` and a `.bin` file for each speaker beside it."""
    try:
        export = _Export(onnx.load(source))
        _write_config(source.parent, export, target)
        export.write_planner(target / "planner.onnx")
        layers = export.measure(KokoroPlanner(target, default_threads()), target / "measuring.onnx")
    except (KeyError, ValueError, DecodeError) as error:
        raise ModelError(f"{source.name} does not have the layout of Kokoro: {error}") from None
    VocoderGraph(export.convolutions, layers).write(target / "vocoder.onnx")


def _write_config(folder: Path, export: "_Export", target: Path) -> None:
    speakers = sorted(folder.glob("*.bin"))
    styles = [np.fromfile(file, "<f4").reshape(MAX_PHONEMES, -1) for file in speakers]
    np.save(target / "styles.npy", styles)
    ids = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    config = {"ids": ids, "speakers": [f.stem for f in speakers], "harmonics": export.harmonics()}
    (target / CONFIG).write_bytes(json.dumps(config).encode())


class _Export:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self._stored = {tensor.name: tensor for tensor in model.graph.initializer}
        self._makers = {node.output[0]: node for node in model.graph.node}
        found = ((_CONVOLUTION.fullmatch(name), node) for name, node in self._makers.items())
        self._nodes = {name[1]: node for name, node in found if name}
        self.convolutions = {
            name: (self._weight(node.input[1]), self._weight(node.input[2]))
            for name, node in self._nodes.items()
        }

    def harmonics(self) -> list[float]:
        weights = self._makers[f"{_GENERATOR}m_source/l_linear/MatMul_output_0"].input[1]
        bias = "decoder.decoder.generator.m_source.l_linear.bias"
        return [float(x) for name in (weights, bias) for x in self._weight(name).ravel()]

    def write_planner(self, path: Path) -> None:
        inputs = [value.name for value in self._model.graph.input]
        planner = subgraph(self._model, inputs, [_DURATIONS, _FEATURES, _PITCH])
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
        session, runs = OnnxSession(scratch, default_threads()), []
        scratch.unlink()
        phonemes = planner.phonemes(SAMPLE)
        for speaker in range(len(planner.speakers)):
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
        """The terms of `gain * (x - mean) / deviation + shift`, then the range after the snake."""
        snake = self._nodes[name].input[0]
        scaled, shift = self._makers[self._makers[snake].input[0]].input
        gain, normal = self._makers[scaled].input
        centred, deviation = self._makers[normal].input
        yield from (gain, shift, self._makers[centred].input[1], deviation)
        writer = NodeWriter(self._model.graph, f"{snake}/range")
        for kind in "Min", "Mean", "Max":
            yield writer.op(f"Reduce{kind}", snake, np.array([2]))

    def _as_product(self, node: onnx.NodeProto, writer: NodeWriter) -> str | None:
        """A wide convolution as a matrix product, which is the only kind that is quick in int8."""
        weight = self._weight(node.input[1])
        outputs, inputs, kernel = weight.shape
        if kernel == 1 or inputs < 256:  # a kernel of 1 takes raw hertz beside small values
            return None
        padded = writer.op("Pad", node.input[0], np.array([0, 0, kernel // 2] * 2))
        steps = writer.op("Transpose", padded, perm=[0, 2, 1])
        taps = [
            writer.op("Slice", steps, *np.array([[tap], [tap + 1 - kernel or 2**62], [1]]))
            for tap in range(kernel)
        ]
        matrix = weight.transpose(2, 1, 0).reshape(-1, outputs)
        product = writer.op("MatMul", writer.op("Concat", *taps, axis=2), matrix)
        if len(node.input) > 2:
            product = writer.op("Add", product, node.input[2])
        return writer.op("Transpose", product, perm=[0, 2, 1])

    def _weight(self, name: str) -> Tensor:
        return numpy_helper.to_array(self._stored[name])
