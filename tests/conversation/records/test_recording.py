import wave

import numpy as np
import pytest

from quickturn.audio.samples import LISTENING_RATE
from quickturn.conversation import events as e
from quickturn.conversation.options import Replying
from quickturn.conversation.records.recording import Recorder
from quickturn.models.chat import Sampling

REPLY = e.Item("reply", "assistant", "")


class Studio:
    """A recorder on a clock that the test moves."""

    def __init__(self, path):
        self.path, self.now_s = path, 0.0
        self.recorder = Recorder(path, lambda: self.now_s)

    def hear(self, seconds, *, pace=1):
        for _ in range(round(seconds * 50)):
            self.now_s += 0.02 / pace
            self.recorder.hear(np.full(LISTENING_RATE // 50, 0.25, np.float32))

    def reply(self, seconds):
        options = Replying("", Sampling(), sample_rate=8000)
        self.recorder.note(e.ReplyStarted(REPLY, None, options, None, None, 0))
        self.recorder.note(e.ReplyAudio(np.full(seconds * 8000, 0.5, np.float32)))

    async def seconds(self):
        """For each channel, a character a second: whether there is sound in the middle of it."""
        await self.recorder.close()
        with wave.open(str(self.path)) as file:
            frames = np.frombuffer(file.readframes(file.getnframes()), np.int16).reshape(-1, 2)
        middles = frames[LISTENING_RATE // 2 :: LISTENING_RATE]
        return ["".join("#" if level else "." for level in side) for side in middles.T]


@pytest.fixture
def studio(tmp_path):
    return Studio(tmp_path / "call.wav")


async def test_each_side_is_in_its_place_and_a_reply_stops_where_it_was_interrupted(studio):
    studio.hear(2)
    studio.reply(30)  # all of it is sent at once
    studio.hear(7)
    studio.recorder.note(e.ItemTruncated(REPLY, 7000))
    studio.now_s += 6  # the microphone is muted
    studio.hear(1)
    studio.reply(1)
    studio.now_s += 60
    assert await studio.seconds() == ["#########......#.", "..#######.......#"]


async def test_a_reply_follows_audio_that_came_faster_than_real_time(studio):
    studio.hear(8, pace=100)
    studio.reply(2)
    studio.hear(3)
    caller, assistant = await studio.seconds()
    assert caller == "#" * 11
    assert assistant.startswith("." * 7) and "##" in assistant


async def test_a_call_without_sound_leaves_no_file(studio):
    studio.now_s += 60
    await studio.recorder.close()
    assert not studio.path.exists()


async def test_a_disk_that_fails_costs_only_the_recording(tmp_path, caplog):
    (tmp_path / "key").touch()
    studio = Studio(tmp_path / "key" / "call.wav")
    studio.hear(12)
    await studio.recorder.close()
    assert caplog.text.count("Cannot record") == 1
