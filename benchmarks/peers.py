"""The other programs that quickturn is compared with, each run in a process of its own.

`python -m benchmarks.peers NAME OPTIONS` loads one, prints a line, and then answers each line of
JSON with `[output, milliseconds]`. Their environments lack quickturn, so nothing here imports it.
"""

import asyncio
import json
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

REQUIREMENTS = {
    "faster-whisper": ["faster-whisper", "torch", "transformers"],
    "ctranslate2": ["ctranslate2", "torch", "transformers"],
    "rapidocr": ["rapidocr==3.10.0", "onnxruntime"],
    "kokoro-onnx": ["kokoro-onnx"],
    "litellm": ["litellm[proxy]"],
}


def load_faster_whisper(threads: int, model: str, batch_size: int = 0) -> Callable[[Any], object]:
    """Convert and load a Whisper, int8 and greedy. A request is a file and its language."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    with TemporaryDirectory() as folder:
        copied = ["tokenizer.json", "preprocessor_config.json"]
        converter = TransformersConverter(model, copy_files=copied)
        converter.convert(folder, quantization="int8", force=True)
        whisper = WhisperModel(folder, device="cpu", compute_type="int8", cpu_threads=threads)
    transcribe = whisper.transcribe
    if batch_size:
        transcribe = partial(BatchedInferencePipeline(whisper).transcribe, batch_size=batch_size)

    def answer(request: list[str]) -> str:
        file, language = request
        segments, _ = transcribe(
            file, language=language, beam_size=1, temperature=0.0, without_timestamps=True
        )
        return "".join(segment.text for segment in segments)

    return answer


def load_ctranslate2(threads: int, model: str, target: str) -> Callable[[Any], object]:
    """Convert and load a T5 model, int8 and greedy. A request is a list of English texts."""
    import ctranslate2
    from transformers import AutoConfig, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    tasks = AutoConfig.from_pretrained(model).task_specific_params
    prefix = tasks[f"translation_en_to_{target}"]["prefix"]
    with TemporaryDirectory() as folder:
        converter = ctranslate2.converters.TransformersConverter(model)
        converter.convert(folder, quantization="int8", force=True)
        translator = ctranslate2.Translator(folder, compute_type="int8", intra_threads=threads)

    def answer(texts: list[str]) -> object:
        ids = tokenizer([prefix + text for text in texts]).input_ids
        tokens = [tokenizer.convert_ids_to_tokens(sentence) for sentence in ids]
        results = translator.translate_batch(tokens, beam_size=1, max_batch_size=32)
        written = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    return answer


def load_rapidocr(threads: int) -> Callable[[Any], object]:
    """Load RapidOCR at its defaults, its own choice of threads included. A request is a file."""
    from rapidocr import RapidOCR

    reader = RapidOCR()
    return lambda file: reader(Path(file).read_bytes()).txts or ()


def load_kokoro_onnx(threads: int, model: str, voices: str) -> Callable[[Any], object]:
    """Load Kokoro's export. A request is a text, a speaker and a file for the streamed samples.

    The answer is the milliseconds until the first of them.
    """
    import numpy as np
    import onnxruntime
    from kokoro_onnx import Kokoro

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    kokoro = Kokoro.from_session(onnxruntime.InferenceSession(model, options), voices)

    async def stream(text: str, speaker: str, file: str) -> float:
        started_s = time.perf_counter()
        accent = "en-gb" if speaker.startswith("b") else "en-us"
        chunks = []
        arrivals_s = []
        async for samples, _ in kokoro.create_stream(text, speaker, lang=accent):
            arrivals_s.append(time.perf_counter())
            chunks.append(samples)
        np.save(file, np.concatenate(chunks))
        return (arrivals_s[0] - started_s) * 1000

    return lambda request: asyncio.run(stream(*request))


def serve_llama(model: str, port: int, threads: int) -> None:
    """Run llama.cpp's own HTTP server, from the xllamacpp wheel, until the process is ended."""
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = model
    params.hostnames = ["127.0.0.1"]
    params.port = port
    params.n_ctx = 1024
    params.n_parallel = 1
    params.verbosity = 0
    params.n_threads_http = 32  # each open connection holds one
    for cores in params.cpuparams, params.cpuparams_batch:
        cores.n_threads = threads
        cores.poll = 0  # spinning would slow the other processes
    _server = xllamacpp.Server(params)  # it serves for as long as it is referenced
    threading.Event().wait()


def main() -> None:
    """Load the peer that the arguments name, and answer requests until the input ends."""
    name = sys.argv[1]
    options = json.loads(sys.argv[2])
    if name == "llama-server":
        serve_llama(**options)
        return
    loaders: dict[str, Callable[..., Callable[[Any], object]]] = {
        "faster-whisper": load_faster_whisper,
        "ctranslate2": load_ctranslate2,
        "rapidocr": load_rapidocr,
        "kokoro-onnx": load_kokoro_onnx,
    }
    replies = sys.stdout
    sys.stdout = sys.stderr  # a library's own messages must not look like replies
    answer = loaders[name](**options)
    print("ready", file=replies, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        started_s = time.perf_counter()
        output = answer(request)
        took_ms = (time.perf_counter() - started_s) * 1000
        print(json.dumps([output, took_ms]), file=replies, flush=True)


if __name__ == "__main__":
    main()
