"""The page in a real browser, against real servers."""

import tempfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from quickturn.engine import Engine
from quickturn.models.store.catalog import NpmPackage
from quickturn.models.store.download import Downloader
from quickturn.models.store.packages import NpmSource
from quickturn.runtime.settings import Settings
from tests.harness.browser import CHROMIUM, chromium, gauged, put_on_microphone
from tests.serving import running
from tests.support import MODELS

PATIENCE_MS = 60_000
AXE = NpmPackage(
    "axe-core",
    "4.14.1",
    "e6b0ce02b84d892e2e33e403485e7f3d6c29e2be6df65daf44d89ba564139745",
    ("axe.min.js",),
)
SERIOUS_FINDINGS = """async () => {
  const { violations } = await axe.run({ resultTypes: ["violations"] });
  return violations.filter(({ impact }) => ["serious", "critical"].includes(impact))
    .flatMap(({ id, nodes }) => nodes.map(({ target }) => `${id}: ${target}`));
}"""


@pytest.fixture(scope="session")
def microphone_file(tmp_path_factory):
    return tmp_path_factory.mktemp("microphone") / "speech.wav"


@pytest.fixture
def speak(microphone_file, say):
    """Sets what the microphone hears each time that it is opened."""
    return lambda text, before_s=0.5: put_on_microphone(microphone_file, say(text), before_s)


@pytest.fixture(scope="module")  # Playwright holds the thread's event loop, which other tests need
def browser(microphone_file):
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    flags = "--auto-select-tab-capture-source-by-title=Meeting"
    with chromium(microphone_file, flags) as browser:
        yield browser


@pytest.fixture
def open_page(browser):
    """A test fails if its page throws, or asks any other host for anything."""
    faults = []

    def open_page(url, before=None, **options):
        page, origin = gauged(browser, **{"service_workers": "block", **options}), url.split("/")[2]
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", lambda request: origin in request.url or faults.append(request.url))
        if before:
            page.add_init_script(before)
        page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="session")
def serious_findings():
    """Runs axe-core on a wide light screen and a narrow dark one."""
    kept = Settings().cache / "tests" / f"axe-{AXE.version}.js"
    if not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.parent) as work:
            NpmSource(AXE.name, AXE).fetch(Downloader(quiet=True), Path(work), None)[0].rename(kept)

    def findings(page):
        if not page.evaluate("'axe' in window"):
            page.evaluate(f"() => {{ {kept.read_text('utf-8')}\n}}")
        found = []
        for width, scheme in (360, "dark"), (1280, "light"):
            page.set_viewport_size({"width": width, "height": 720})
            page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
            found += page.evaluate(SERIOUS_FINDINGS)
            if page.evaluate("document.body.scrollWidth > innerWidth"):
                found.append(f"wider than {width} pixels")
        return found

    return findings


@pytest.fixture(scope="session")
def seller(firefox_pair, tmp_path_factory):
    """An engine that hears English, and translates it to Portuguese and back."""
    models = {"asr": MODELS["asr"], "voice": MODELS["voice"], "translator": str(firefox_pair)}
    with Engine(only="translate", home=tmp_path_factory.mktemp("seller"), **models) as engine:
        engine.warm()
        yield engine


@pytest.fixture(scope="session")
def shop(seller):
    with running(seller) as url:
        yield url
