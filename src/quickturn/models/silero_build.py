"""Rewrites Silero VAD to take a run of frames in one call, where the original takes one."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from quickturn.models.onnx.graph import Graph
from quickturn.models.onnx.session import Tensor
from quickturn.models.silero import CONTEXT_SAMPLES, FRAME_SAMPLES, STATE_SHAPE

FOURIER_SAMPLES = 256


def build(source: Path, target: Path) -> None:
    """Build the ONNX file from Silero's wheel."""
    # The original branches on the sample rate, and its first branch is the one for 16 kHz.
    [choice] = [node for node in onnx.load(source).graph.node if node.op_type == "If"]
    [branch] = [attribute.g for attribute in choice.attribute if attribute.name == "then_branch"]
    weights = {
        node.output[0].rpartition("__")[2]: numpy_helper.to_array(node.attribute[0].t)
        for node in branch.node
        if node.op_type == "Constant"
    }
    g = Graph(weights, independent_rows=True)
    width = CONTEXT_SAMPLES + FRAME_SAMPLES
    frames = g.input([None, width])
    state = [g.input(STATE_SHAPE), g.input(STATE_SHAPE)]

    mirrored = np.pad(np.arange(width), (0, CONTEXT_SAMPLES), mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(mirrored, FOURIER_SAMPLES)
    x = g.op("Gather", frames, windows[:: FOURIER_SAMPLES // 2], axis=1)
    x = g.op("MatMul", x, weights["stft.forward_basis_buffer"][:, 0].T)
    real_and_imaginary = g.node("Split", g.op("Mul", x, x), outputs=2, axis=2)
    x = g.op("Transpose", g.op("Sqrt", g.op("Add", *real_and_imaginary)), perm=[0, 2, 1])
    for index, stride in enumerate((1, 2, 2, 1)):
        x = g.op("Relu", g.convolution(x, f"encoder.{index}.reparam_conv", stride))

    # ONNX orders the gates input, output, forget, cell; PyTorch input, forget, cell, output.
    def reordered(name: str) -> Tensor:
        gates = np.split(weights[f"decoder.rnn.{name}"], 4)
        return np.concatenate([gates[index] for index in (0, 3, 1, 2)])[None]

    inward, recurrent, *biases = map(reordered, ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
    x = g.op("Transpose", x, perm=[0, 2, 1])
    lstm: tuple[str | Tensor, ...] = (x, inward, recurrent, np.hstack(biases), "", *state)
    x, *state = g.node("LSTM", *lstm, outputs=3, hidden_size=STATE_SHAPE[-1])
    x = g.op("MatMul", g.op("Relu", x), weights["decoder.decoder.2.weight"][0])
    x = g.op("Sigmoid", g.op("Add", x, weights["decoder.decoder.2.bias"]))
    g.save(target / "silero.onnx", [x, *state])
