"""Sends audio and reads events on a connection of OpenAI's own client."""

import base64
import json

import numpy as np

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, resample, silence


def packed(*parts):
    samples = np.concatenate([silence(LISTENING_RATE // 3), *parts])
    return base64.b64encode(
        wire.encode(resample(samples, LISTENING_RATE, 24_000), "pcm16")
    ).decode()


def read_until(connection, kind, types):
    events = []
    while not events or events[-1]["type"] != kind:
        events.append(event := json.loads(connection._connection.recv(60)))
        if not event["type"].startswith("quickturn."):
            types.validate_python(event)
        assert event["type"] != "error" or kind == "error", event
    return events


def joined(events, kind):
    return "".join(event["delta"] for event in events if event["type"] == kind)
