"""A known clip, "What's the weather?", spoken by the public-domain LJSpeech voice."""

from pathlib import Path

import numpy as np

from quickturn.audio.samples import Samples


def sample_speech() -> Samples:
    from quickturn.audio.files import read_audio  # FFmpeg, which translation does without

    return np.concatenate(list(read_audio(Path(__file__).with_suffix(".flac"))))
