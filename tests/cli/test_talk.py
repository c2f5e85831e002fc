"""`quickturn talk` through real PortAudio, on the null devices of a private PulseAudio."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from ctypes.util import find_library
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.cli.live_talk import ConversationScreen
from quickturn.conversation import events
from quickturn.engine import Engine

RAW = ["--raw", "--format=s16le", "--channels=1", f"--rate={LISTENING_RATE}", "--latency-msec=30"]
QUESTION = "Tell me the capital of France."
TALK = [sys.executable, "-m", "quickturn", "talk"]
KEYPAD_ASSISTANT = """
from quickturn import Assistant, Call, Say, action

@action(keypad=True)
def keys(call: Call):
    return Say(f"Got {call.keys}.")

assistant = Assistant("Answer at great length.", tools=[keys])
"""

needs_pulseaudio = pytest.mark.skipif(
    not (
        all(map(shutil.which, ("pulseaudio", "pacat", "timeout")))
        and find_library("portaudio")
        and any(Path("/usr/lib").glob("**/alsa-lib/libasound_module_pcm_pulse.so"))
    ),
    reason="needs pulseaudio, pulseaudio-utils, libasound2-plugins and libportaudio2",
)


class Room:
    """Its microphone hears what is played to `air`. The loudspeaker is `air` too, or `ears`."""

    def __init__(self, stack: ExitStack, engine: Engine, say: Callable[[str], Samples]) -> None:
        self._stack, self._settings, self._say = stack, engine.settings, say
        folder = stack.enter_context(TemporaryDirectory())  # a socket's path must be short
        socket, self._recording = Path(folder, "socket"), Path(folder, "recording")
        Path(folder, ".asoundrc").write_text("pcm.!default { type pulse }")
        self._env = os.environ | dict.fromkeys(("HOME", "XDG_RUNTIME_DIR"), folder)
        self._env |= {"PULSE_SERVER": f"unix:{socket}", "PULSE_SOURCE": "air.monitor"}
        modules = [f"null-sink sink_name={name} norewinds=1" for name in ("air", "ears")]
        modules += [f"native-protocol-unix socket={socket} auth-anonymous=1"]
        loads = [f"--load=module-{module}" for module in modules]
        daemon = self._start("pulseaudio", "-n", "--exit-idle-time=-1", "--disable-shm", *loads)
        while not socket.exists():
            assert daemon.poll() is None
            time.sleep(0.02)

    def talk(self, *flags: str, loudspeaker: str) -> None:
        self._env |= {"PULSE_SINK": loudspeaker, "QUICKTURN_CACHE": str(self._settings.cache)}
        self._env["QUICKTURN_FILLERS"] = "false"
        names = ("asr", "llm", "voice", "temperature")
        models = [f"--{name}={getattr(self._settings, name)}" for name in names]
        self._talk = self._start(
            *("timeout", "--foreground", "--preserve-status", "90", *TALK, *models, *flags),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # A shell starts background jobs, such as a test run, with Ctrl-C ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self.read_until("Listening")

    def say(self, text: str) -> None:
        speech = wire.encode(self._say(text), "pcm16")
        subprocess.run(["pacat", "--device=air", *RAW], input=speech, env=self._env, check=True)

    def type(self, line: str) -> None:
        print(line, file=self._talk.stdin, flush=True)

    def record(self, device: str) -> None:
        self._start("pacat", "--record", f"--device={device}.monitor", *RAW, str(self._recording))

    def listen_until(self, enough: Callable[[Samples], bool]) -> None:
        for _ in range(120):
            time.sleep(0.5)
            data = self._recording.read_bytes()
            if enough(wire.decode(data[: len(data) // 2 * 2], "pcm16")):
                return
        pytest.fail("The answer was not played.")

    def read_until(self, pattern: str) -> str:
        printed = ""
        while not re.search(pattern, printed):
            assert self._talk.stdout
            line = self._talk.stdout.readline()
            assert line, printed
            printed += line
        return printed

    def press_ctrl_c(self) -> tuple[int, str]:
        self._talk.send_signal(signal.SIGINT)
        rest, _ = self._talk.communicate()
        return self._talk.returncode, rest

    def _start(self, *command: str, **options: Any) -> subprocess.Popen[str]:
        process = subprocess.Popen(command, env=self._env, text=True, **options)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process


@pytest.fixture
def room(engine: Engine, say: Callable[[str], Samples]) -> Iterator[Room]:
    with ExitStack() as stack:
        yield Room(stack, engine, say)


@needs_pulseaudio
@pytest.mark.slow
def test_a_question_is_answered_aloud_and_the_echo_is_not(room: Room, engine: Engine) -> None:
    room.talk("--half-duplex", loudspeaker="air")
    room.record("air")
    room.say(QUESTION)
    printed = room.read_until(r"(?s)You .*France.*Agent .*Paris.*\d+ ms: ")
    assert re.search(r"ms: .*recognition \d+, .*speech \d+", printed)
    room.listen_until(lambda samples: "Paris" in engine.transcribe(samples, language="en").text)
    time.sleep(1.5)  # an echo taken for speech would become a turn by now
    assert room.press_ctrl_c() == (0, "")


@needs_pulseaudio
@pytest.mark.slow
def test_speech_cuts_the_reply_and_typed_keys_reach_a_tool(room: Room, tmp_path: Path) -> None:
    (tmp_path / "line.py").write_text(KEYPAD_ASSISTANT)
    room.talk(f"--assistant={tmp_path / 'line.py'}", loudspeaker="ears")
    room.record("ears")
    room.say("Tell me a story about a lighthouse.")
    room.listen_until(lambda samples: (abs(samples) > 0.01).sum() > LISTENING_RATE)
    room.say(QUESTION)
    printed = room.read_until("You .*France")
    (written, heard), *_ = re.findall(r"Agent +(.+)\n.*\n.*you heard: (.+)\)", printed)
    assert written.startswith(heard)
    assert len(heard) < len(written)
    room.type("twelve")
    room.read_until("An entry is")
    room.type("1 2")
    room.read_until("Agent +Got 12")
    assert room.press_ctrl_c()[0] == 0


@pytest.mark.parametrize(
    ("sounddevice", "cause"),
    [
        ("raise OSError", "libportaudio2"),
        ("PortAudioError = OSError\ndef InputStream(**_): raise OSError", "No microphone"),
    ],
)
def test_missing_sound_is_explained_before_any_model_is_touched(
    tmp_path: Path, sounddevice: str, cause: str
) -> None:
    (tmp_path / "sounddevice.py").write_text(sounddevice)
    cache = tmp_path / "cache"
    variables = {"PYTHONPATH": str(tmp_path), "QUICKTURN_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(TALK, env=os.environ | variables, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, cause in line, "quickturn serve" in line) == (1, True, True)
    assert not cache.exists()


def test_markup_and_escapes_in_a_reply_stay_text(capsys: pytest.CaptureFixture[str]) -> None:
    with ConversationScreen() as screen:
        screen.show(events.ReplyText("[bold]Hi[/red] :smile:\x1b[2J\x9b1m\nYou"))
        screen.show(events.ReplyEnded(events.Item("a", "assistant", ""), "completed"))
    assert capsys.readouterr().out.strip() == "Agent  [bold]Hi[/red] :smile: [2J 1m You"
