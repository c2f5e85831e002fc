"""The models that the tests run, and the outside data that some of them use."""

import time
from pathlib import Path

import pytest
from whisper_normalizer.english import EnglishTextNormalizer

MODELS = {
    "asr": "openai/whisper-base",
    "llm": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "voice": "en_US-ljspeech-medium",
    "temperature": 0,
    "fillers": False,  # whether one plays depends on the speed of the machine
}
CALLER_VOICE = "en_US-john-medium"

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="../shared/data is missing")

_plain = EnglishTextNormalizer()


def words(text):
    """English without its case, punctuation and ways of writing numbers."""
    return _plain(text).split()


def until(condition, patience_s=60):
    deadline_s = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.005)
    return found
