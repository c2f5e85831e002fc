"""The main job, for an installed copy to do. `.ci/install` runs it with that copy's own Python."""

import base64
import json
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from websockets.sync.client import connect

import quickturn
from quickturn.runtime.errors import missing_extra

SOURCE = Path(__file__).parents[1] / "src" / "quickturn"
INSTALLED = Path(quickturn.__file__).parent
MODELS = (
    "--asr=openai/whisper-base",
    "--llm=HuggingFaceTB/SmolLM2-135M-Instruct",
    "--voice=en_US-ljspeech-medium",
    "--translator=google-t5/t5-small",
    "--temperature=0",
)
PAIR = {"source": "en", "target": "de"}


def import_everything() -> None:
    """Most modules load on first use, so a missing dependency would otherwise not show."""
    for path in sorted(INSTALLED.rglob("[!_]*.py")):
        if "migrations" not in (parts := path.relative_to(INSTALLED).with_suffix("").parts):
            try:
                import_module(".".join(["quickturn", *parts]))
            except ModuleNotFoundError as error:
                if not missing_extra(error):
                    raise


def load_the_page(http: httpx.Client) -> None:
    assert "<html" in http.get("/").text
    web = SOURCE / "server" / "web"
    for asset in (web / "assets").rglob("*.*"):
        http.get(asset.relative_to(web).as_posix()).raise_for_status()


def take_a_turn(http: httpx.Client) -> None:
    question = {"input": "What is the capital of France?", "response_format": "pcm"}
    sound = http.post("/v1/audio/speech", json=question).raise_for_status().content + bytes(96_000)
    with connect(str(http.base_url.copy_with(scheme="ws", path="/v1/realtime"))) as call:
        audio = base64.b64encode(sound).decode()
        call.send(json.dumps({"type": "input_audio_buffer.append", "audio": audio}))
        events = {}
        while "response.done" not in events:
            events[event["type"]] = (event := json.loads(call.recv(120)))
    assert "France" in events["conversation.item.input_audio_transcription.completed"]["transcript"]
    assert events["response.output_audio.delta"]["delta"]


def translate(http: httpx.Client) -> None:
    """The first entry makes the database, through every migration."""
    http.post("/memory", json=PAIR | {"text": "Bye.", "translation": "Ade!"}).raise_for_status()
    reply = http.post("/translate", json=PAIR | {"q": ["Bye.", "Where is my package?"]})
    remembered, translated = reply.json()["translatedText"]
    assert remembered == "Ade!" and "Paket" in translated
    job = http.post("/jobs", files={"file": ("a.txt", b"Where is my package?")}, data=PAIR).json()
    assert http.get(f"/jobs/{job['id']}/result?wait=100").text == translated


def name_missing_extras(http: httpx.Client) -> None:
    if find_spec("aiortc"):
        return
    http.get("/openapi.json").raise_for_status()
    offer = {"content": "v=0\r\n", "headers": {"content-type": "application/sdp"}}
    assert "quickturn[webrtc]" in http.post("/v1/realtime/calls", **offer).text
    document = {"file": ("a.pdf", b"%PDF-1.7")}
    assert "quickturn[documents]" in http.post("/jobs", files=document, data=PAIR).text


def main() -> None:
    assert INSTALLED.is_relative_to(sys.prefix), f"{INSTALLED} is not an installed copy"
    command = [Path(sys.executable).with_name("quickturn"), "serve", "--port=0", *MODELS]
    with TemporaryDirectory() as home:
        settings = os.environ | {"QUICKTURN_HOME": home, "QUICKTURN_DRAIN_S": "0"}
        with subprocess.Popen(command, env=settings, stdout=subprocess.PIPE, text=True) as server:
            try:
                import_everything()
                ready = next(line for line in server.stdout if line.startswith("Ready at "))
                with httpx.Client(base_url=ready.split()[-1], timeout=120) as http:
                    for job in load_the_page, take_a_turn, translate, name_missing_extras:
                        job(http)
            finally:
                server.terminate()
    assert server.returncode == 0


if __name__ == "__main__":
    main()
