"""The system's Chromium, with a WAV file as its microphone."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from playwright.sync_api import Browser, Page, sync_playwright

from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import LISTENING_RATE, Samples
from tests.harness.realtime_client import with_room_noise

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_AFTER_S = 10
_QUIET = (
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-audio-output",  # a silent device that keeps time; muting would silence a shared tab
)


@contextmanager
def chromium(microphone: Path, *flags: str) -> Iterator[Browser]:
    """Launch the browser. It plays the file once each time that a page opens the microphone."""
    fake = (
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM,
            args=[*_QUIET, *fake, *flags],
            ignore_default_args=["--mute-audio"],
        )
        with closing(browser):
            yield browser


def gauged(browser: Browser, **options: Any) -> Page:
    """Open a page in a fresh profile, with the instruments of `gauges.js`."""
    page = browser.new_page(**{"locale": "en-US", "permissions": ["microphone"], **options})
    page.add_init_script(path=Path(__file__).with_name("gauges.js"))
    return page


def put_on_microphone(file: Path, speech: Samples, before_s: float = 0.5) -> None:
    """Write the microphone's file: the speech, with room noise before and after it."""
    sound = np.pad(speech, (int(before_s * LISTENING_RATE), _AFTER_S * LISTENING_RATE))
    write_audio(file, with_room_noise(sound), LISTENING_RATE)
