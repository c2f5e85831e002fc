"""The real CUDA provider on every float16 graph, over a stand-in for the GPU.

It needs onnxruntime-gpu, so CI gives it an environment of its own. Each check runs in a child
process, which is this file as a program.
"""

import os
import re
import subprocess
import sys
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import pytest

from quickturn.models import t5_build
from quickturn.models.marian import Marian
from quickturn.models.onnx import gpu, providers
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import PpOcr
from quickturn.models.recogniser import Hints
from quickturn.models.samples import sample_speech
from quickturn.models.search import DecodeRow
from quickturn.models.seq2seq import Seq2SeqModel
from quickturn.models.store.families import load_recogniser, load_voice
from quickturn.models.t5 import T5
from quickturn.models.translator import SearchOptions, SourceSentence
from quickturn.models.voice import SpeechPlan
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import run_now
from tests.harness.cuda_stand_in import CudaStandIn
from tests.models.gpu_builds import (
    KOKORO,
    LIBRARY,
    OCR,
    PIPER,
    WHISPER,
    built,
    needs_gpu_build,
    printed,
)
from tests.models.random_translators import write_madlad

pytestmark = needs_gpu_build


def in_child(check, *arguments):
    """Run a check over the stand-in, and return its log."""
    command = [sys.executable, "-m", "tests.models.test_cuda", check.__name__, *map(str, arguments)]
    root = Path(__file__).parents[2]
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stderr


@pytest.fixture(scope="module")
def folders(firefox_pair, tmp_path_factory):
    t5 = tmp_path_factory.mktemp("t5")
    write_madlad(t5 / "source")
    t5_build.build(t5 / "source", t5, float16=True)
    return [*map(built, [WHISPER, PIPER, KOKORO, OCR, firefox_pair / "enpt"]), t5]


def load(_stand_in, *graphs):
    for graph in graphs:
        options = onnxruntime.SessionOptions()
        gpu.adapt(options)
        options.log_severity_level = 1  # at which it names each node that it has no kernel for
        providers.open_on_device(graph, options)


def without_kernel(*graphs):
    return set(re.findall(r"kernel not found .* Op type: (\w+)", in_child(load, *graphs)))


def test_cuda_has_a_kernel_for_every_operator_and_type(folders):
    graphs = [graph for folder in folders for graph in folder.glob("float16/*.onnx")]
    assert len(graphs) == 13
    assert without_kernel(*graphs) == {"ReduceProd"}  # of a shape, which is the CPU's work anyway
    assert "MatMulIntegerToFloat" in without_kernel(folders[-1] / "decoder.onnx")


def run_families(_stand_in, whisper, piper, kokoro, ocr, marian, t5):
    """The planners' shapes depend on their results, and the detector needs a real cuDNN."""
    speech = sample_speech()
    recogniser = load_recogniser(whisper, 1)
    run_now(recogniser.recognise(speech, Hints(timed=True, summarised=True)))
    run_now(recogniser.recognise_all([speech, speech[:9000]], Hints(prompt="Rain")))
    for folder, channels in (piper, 192), (kokoro, 513):
        voice = load_voice(folder, 1)
        plan = SpeechPlan((), np.zeros(1), np.zeros((1, channels, 40), np.float32))
        assert len(voice.render(plan, 0, 20)) == 20 * voice.frame_samples
    run_now(PpOcr(ocr, 1).read([printed("Order")], Interruption()))
    sources = [(("en", "de"), SourceSentence(text, draft="Ja ja")) for text in ("Hi.", "See you.")]
    for network in Marian(marian, 1), T5(t5, 1):
        for search in SearchOptions(), SearchOptions(beam=2, align=True):
            run_now(Seq2SeqModel(network).translate(sources, search, Interruption()))
    assert all(providers.placement(each).startswith("cuda") for each in (whisper, piper, ocr, t5))


def test_cuda_takes_the_inputs_of_every_family(folders):
    in_child(run_families, *folders)


def count_copies(stand_in, whisper):
    network = load_recogniser(whisper, 1)._network
    stand_in.copied_bytes.clear()
    clip = run_now(network.encode(sample_speech(), 1.2))
    assert stand_in.copied_bytes["down"] == 0
    row = DecodeRow(end=50257, limit=10)
    stand_in.copied_bytes.clear()
    run_now(network.decoder([clip], [50258, 50259, 50359, 50363]).decode([row]))
    assert len(row.tokens) == 10
    one_layers_keys_bytes = np.prod(clip.memory.batch.memory[0].shape) * 2
    assert 0 < stand_in.copied_bytes["up"] + stand_in.copied_bytes["down"] < one_layers_keys_bytes


def test_keys_and_values_stay_on_the_gpu(folders):
    in_child(count_copies, folders[0])


def fill_up(stand_in, whisper):
    recogniser = load_recogniser(whisper, 1)
    stand_in.is_full = True
    with pytest.raises(ModelError, match="The GPU is out of memory"):
        load_recogniser(whisper, 1)
    with pytest.raises(ModelError, match="The GPU is out of memory"):
        run_now(recogniser.recognise(sample_speech()))
    stand_in.is_full = False
    run_now(recogniser.recognise(sample_speech()))


def test_a_full_gpu_says_so_and_works_again_when_there_is_room(folders):
    in_child(fill_up, folders[0])


if __name__ == "__main__":
    try:
        libraries = CudaStandIn(LIBRARY)
        with TemporaryDirectory() as cache:
            providers.use_provider("auto", Path(cache))
        assert providers.uses_gpu()
        globals()[sys.argv[1]](libraries, *map(Path, sys.argv[2:]))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
