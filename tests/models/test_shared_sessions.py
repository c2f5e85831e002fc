"""ONNX sessions in a step that has only a share of the cores."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from quickturn.models.onnx import session
from quickturn.models.onnx.session import Interruption, OnnxSession, run_data_parallel
from quickturn.runtime.lanes import StepShare, set_share
from quickturn.runtime.scheduler import run_now
from tests.support import until

X = np.array([-1, 2], np.float32)


@pytest.fixture
def graph(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) {y = Relu(x)}'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "relu.onnx")
    return tmp_path / "relu.onnx"


def in_step(share, function, *arguments):
    with ThreadPoolExecutor(1, initializer=set_share, initargs=[share]) as thread:
        return thread.submit(function, *arguments).result()


def threads_used(graph, share):
    return in_step(share, graph._for_this_step).get_session_options().intra_op_num_threads


def test_a_step_on_one_lane_gets_a_session_of_that_lanes_threads(graph):
    relu = OnnxSession(graph, 4)
    narrow = StepShare(2, lane_threads=2)
    until(lambda: threads_used(relu, narrow) == 2)
    assert in_step(narrow, relu, X)[0].tolist() == [0, 2]
    assert threads_used(relu, StepShare(4, lane_threads=2)) == 4
    assert not narrow.needs_widest


@pytest.mark.parametrize("cause", ["large", "removed"])
def test_a_model_with_no_second_session_asks_for_more_lanes(graph, monkeypatch, cause):
    if cause == "large":
        monkeypatch.setattr(session, "NARROWED_MODEL_BYTES", 1)
    relu = OnnxSession(graph, 4)
    if cause == "removed":
        graph.unlink()
    narrow = StepShare(2, lane_threads=2)
    until(lambda: threads_used(relu, narrow) == 4 and narrow.needs_widest)


def test_parts_take_turns_on_the_threads_that_the_step_has():
    meeting = threading.Barrier(2, timeout=30)
    running = set()

    def part(number):
        for _ in range(2):
            running.add(number)
            meeting.wait()
            assert len(running) <= 2
            running.remove(number)
            yield
        return number

    steps = run_data_parallel([lambda _, n=n: part(n) for n in range(4)], Interruption(), step_s=0)
    assert in_step(StepShare(2, lane_threads=2), run_now, steps) == [0, 1, 2, 3]
