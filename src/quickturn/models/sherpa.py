"""Recognisers that sherpa-onnx runs: SenseVoice, the first choice for Chinese, and Moonshine."""

from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import sherpa_onnx

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.models.layouts import SherpaFiles
from quickturn.models.native_paths import plain_folder
from quickturn.models.onnx.providers import record_placement, sherpa_provider
from quickturn.models.recogniser import NO_HINTS, Hints, Hypothesis, Recogniser, TimedWord, words_of
from quickturn.runtime.errors import ModelError
from quickturn.runtime.lanes import ask_for_widest
from quickturn.runtime.scheduler import Steps

MIN_SAMPLES = LISTENING_RATE // 4  # less than a model's first window would crash it
MAX_TOKEN_S = 0.3  # only a token's start is known, and a pause after it is not part of it
_LANGUAGES = {"sense_voice": ("zh", "en", "yue", "ja", "ko"), "moonshine_v2": ("en",)}


class Sherpa(Recogniser):
    """A `Recogniser` on sherpa-onnx. It takes no hints but the languages."""

    def __init__(self, files: SherpaFiles, threads: int) -> None:
        self.languages = _LANGUAGES[files.family]
        self._model = _load(files, threads, "auto")
        # SenseVoice is told its language on loading: `set_config` would reset its features too.
        self._for_language = lru_cache(maxsize=2)(partial(_load, files, threads))

    def recognise(self, samples: Samples, hints: Hints = NO_HINTS) -> Steps[Hypothesis]:
        allowed = tuple(hints.languages) or self.languages
        ask_for_widest()  # its threads are fixed when it loads
        yield
        result = _decode(self._model, samples)
        detected = result.lang.strip("<|>")
        language = detected
        if detected not in allowed:  # Cantonese is nearest to Mandarin
            language = "zh" if detected == "yue" and "zh" in allowed else allowed[0]
            # A word or two is easily taken for another language, and written in its script.
            if detected in self.languages and result.text.strip():
                yield
                result = _decode(self._for_language(language), samples)
        pieces = _pieces(result, len(samples) / LISTENING_RATE)
        return Hypothesis(result.text.strip(), language, words=words_of(pieces))


def _load(files: SherpaFiles, threads: int, language: str) -> Any:
    load = getattr(sherpa_onnx.OfflineRecognizer, f"from_{files.family}")
    options = {"language": language, "use_itn": True} if files.family == "sense_voice" else {}
    provider = sherpa_provider()
    record_placement(files.tokens, provider)
    paths = [str(plain_folder(file.parent) / file.name) for file in (*files.models, files.tokens)]
    try:
        return load(*paths, threads, provider=provider, **options)
    except RuntimeError as error:
        raise ModelError(f"sherpa-onnx cannot load {files.models[0]}: {error}") from None


def _decode(model: Any, samples: Samples) -> Any:
    stream = model.create_stream()
    stream.accept_waveform(LISTENING_RATE, np.pad(samples, (0, max(MIN_SAMPLES - len(samples), 0))))
    model.decode_stream(stream)
    return stream.result


def _pieces(result: Any, duration_s: float) -> Iterator[TimedWord]:
    """Yield each token with its times, or nothing for a model that does not time them."""
    starts_s = [min(max(start_s, 0), duration_s) for start_s in result.timestamps]
    for index, (start_s, next_s) in enumerate(pairwise([*starts_s, duration_s])):
        text = result.tokens[index]
        # As from any recogniser, a first word in Latin letters has its space before it.
        if index == 0 and text[:1].isascii() and text[:1].isalnum():
            text = f" {text}"
        yield TimedWord(text, start_s, min(next_s, start_s + MAX_TOKEN_S))
