"""A call from a real browser, made the way that OpenAI's guide makes it."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from tests.server.dialogue import HEARD, QUESTION, SDK_EVENT

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--use-fake-device-for-media-stream",
    "--autoplay-policy=no-user-gesture-required",
    "--allow-loopback-in-peer-connection",  # for a machine with no other interface
]
CALL = """async (secret) => {
  const pc = new RTCPeerConnection(), events = [], speaker = new Audio();
  pc.ontrack = ({ streams }) => { speaker.srcObject = streams[0]; speaker.play(); };
  const sender = pc.addTransceiver("audio").sender;
  const channel = pc.createDataChannel("oai-events");
  const played = new Promise((resolve) => {
    setTimeout(resolve, 90000);
    channel.onmessage = async ({ data }) => {
      events.push(JSON.parse(data));
      if (events.at(-1).type === "output_audio_buffer.stopped") resolve();
      if (events.at(-1).type !== "session.created") return;
      // The file plays from when the microphone opens, so that waits for the connection.
      const microphone = await navigator.mediaDevices.getUserMedia({ audio: true });
      await sender.replaceTrack(microphone.getTracks()[0]);
    };
  });
  await pc.setLocalDescription();
  const answer = await fetch("/v1/realtime/calls", {
    method: "POST",
    body: pc.localDescription.sdp,
    headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/sdp" },
  });
  await pc.setRemoteDescription({ type: "answer", sdp: await answer.text() });
  await played;
  const stats = await pc.getStats();
  const inbound = [...stats.values()].find(({ type }) => type === "inbound-rtp");
  pc.close();
  return { events, energy: inbound.totalAudioEnergy, codec: stats.get(inbound.codecId).mimeType };
}"""


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
@pytest.mark.slow
def test_chromium_holds_a_call_with_a_client_secret(server, client, say, tmp_path):
    file = tmp_path / "question.wav"
    write_audio(file, np.concatenate([silence(LISTENING_RATE // 2), say(QUESTION)]), LISTENING_RATE)
    secret = client.realtime.client_secrets.create(
        session={"type": "realtime", "max_output_tokens": 6}
    )
    with sync_playwright() as playwright:
        flags = [*FLAGS, f"--use-file-for-fake-audio-capture={file}%noloop"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=flags)
        page = browser.new_page(permissions=["microphone"])  # or it announces itself by mDNS
        page.goto(f"{server}/health")
        call = page.evaluate(CALL, secret.value)
    events = [event for event in call["events"] if not event["type"].startswith("quickturn.")]
    for event in events:
        SDK_EVENT.validate_python(event)
    assert events[0]["session"]["max_output_tokens"] == 6
    assert "output_audio_buffer.stopped" in [event["type"] for event in events]
    assert any(event["transcript"] for event in events if event["type"] == HEARD)
    assert call["codec"] == "audio/opus"
    assert call["energy"] > 0
