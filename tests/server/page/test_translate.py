import asyncio
import base64
import threading

import httpx
import pytest
from PIL import ExifTags
from playwright.sync_api import expect

from quickturn.lab.probe.proxy import Proxy
from quickturn.translation.routes import Route
from tests import pictures
from tests.harness.bursty_server import CORRECTION, bursty
from tests.server.dialogue import serving_with
from tests.server.page.using import button, downloaded, send, until

MINE, THEIRS = "Write your reply", "Paste the customer's message"
FINISHED = ".card[aria-busy=false]"
ALL_KEPT = """async () => {
  await navigator.serviceWorker.ready;
  const urls = performance.getEntriesByType("resource").map(({ name }) => name);
  const files = ["/", ...urls.filter((url) => url.includes("/assets/"))];
  const kept = await Promise.all(files.map((url) => caches.match(url, { ignoreVary: true })));
  return kept.every(Boolean);
}"""
HAND_OVER = """([kind, name, base64]) => {
  const files = new DataTransfer();
  files.items.add(new File([Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0))], name));
  const options = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
  const event = kind === "paste" ? new ClipboardEvent(kind, options) : new DragEvent(kind, options);
  document.querySelector(".mine textarea").dispatchEvent(event);
}"""


@pytest.fixture
def go(monkeypatch):
    """A sentence with "slowly" in it waits until this is set."""
    go, real = threading.Event(), Route.translate

    async def translate(self, text, *options, **named):
        while "slowly" in text and not go.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return await real(self, text, *options, **named)

    monkeypatch.setattr(Route, "translate", translate)
    yield go
    go.set()


@pytest.fixture
def open_desk(open_page):
    def open_desk(url, **options):
        page = open_page(f"{url}/#translate", **options)
        expect(page.get_by_label("Customer's language")).to_have_value("pt")
        return page

    return open_desk


def hand_over(page, kind, name, data):
    page.evaluate(HAND_OVER, [kind, name, base64.b64encode(data).decode()])


def test_a_seller_and_a_customer_write_to_each_other(open_desk, shop, serious_findings):
    page = open_desk(shop)
    page.get_by_label("Customer's language").select_option("auto")
    send(page, THEIRS, "A minha casa ainda não recebeu o pedido #A-10293, <b>que</b> já paguei.")
    expect(page.locator(f"{FINISHED} .direction")).to_have_text("Portuguese → English")
    expect(page.locator(".card .translation mark")).to_have_text("#A-10293")
    expect(page.locator(".card b")).to_have_count(0)

    page.get_by_label(MINE).press_sequentially("The house is tiny.")
    expect(page.locator(".mine .preview")).to_contain_text("casa")
    expect(page.locator(".back")).to_contain_text("house")
    with page.expect_response("**/translate/stream") as stream:
        page.keyboard.press("Enter")
    expect(page.locator(f".mine{FINISHED} .translation")).to_contain_text("casa")
    trace = f"{shop}/traces/{stream.value.headers['traceparent'].split('-')[1]}"

    button(page.locator(".card.mine"), "Correct the translation").click()
    page.get_by_role("textbox", name="Correct the translation").select_text()
    page.keyboard.type("É uma casinha.")
    assert serious_findings(page) == []
    button(page, "Save to memory").click()
    expect(page.locator(".mine .note")).to_have_text("Saved to memory")
    until(page, lambda: httpx.get(trace).json()["reported"])
    page.reload()
    send(page, MINE, "The house is tiny.")
    expect(page.locator(".card.mine .translation")).to_have_text(["É uma casinha."] * 2)
    expect(page.locator(".note").last).to_have_text("From memory")


def test_terms_and_phrases_are_added_changed_and_removed(open_desk, shop, serious_findings):
    page = open_desk(shop)
    button(page, "Glossary and memory").click()
    for tab, text in ("Memory", "See you soon."), ("Glossary", "garden"), ("Glossary", "roof"):
        button(page, tab).click()
        expect(page.locator(".phrases .skeleton")).to_have_count(0)
        page.get_by_placeholder("English").fill(text)
        with page.expect_response(
            lambda response: (
                response.request.method in ("POST", "PATCH") and "reports" not in response.url
            )
        ):
            send(page, "Portuguese", "primeiro")
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.get_by_label("Translation of garden").fill("quintalzinho")
        page.keyboard.press("Tab")
    with page.expect_response(lambda response: response.request.method == "PUT"):
        button(page, "Remove roof").click()
    assert serious_findings(page) == []
    button(page, "Memory").click()
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        button(page, "Remove See you soon.").click()
    page.keyboard.press("Escape")

    send(page, MINE, "The garden is behind the roof.")
    expect(page.locator(f"{FINISHED} .translation")).to_contain_text("quintalzinho")
    expect(page.locator(".card .translation")).not_to_contain_text("primeiro")
    assert "See you soon." not in httpx.get(f"{shop}/memory").text


def test_a_dropped_stream_resumes_without_repeats_and_can_be_cancelled(open_desk, shop, go):
    # With fewer sentences, it would go to the model whole.
    text = "The door is open. The sun is up. It is warm. We walk slowly to the beach."
    with Proxy(shop) as proxy:
        page = open_desk(proxy.url)
        send(page, MINE, "Please speak slowly.")
        expect(page.locator(".card .skeleton")).to_be_visible()
        button(page, "Cancel").click()
        button(page, "Edit the original").click()
        expect(page.get_by_label(MINE)).to_have_value("Please speak slowly.")

        send(page, MINE, text)
        expect(page.locator(".card .translation")).to_contain_text("porta")
        with page.expect_request(lambda request: "last-event-id" in request.headers):
            proxy.cut()
        go.set()
        whole = httpx.post(f"{shop}/translate", json={"q": text, "source": "en", "target": "pt"})
        expect(page.locator(f"{FINISHED} .translation")).to_have_text(
            whole.json()["translatedText"]
        )


def test_recent_phrases_work_with_the_server_gone(open_desk, shop):
    with Proxy(shop) as proxy:
        page = open_desk(proxy.url, service_workers="allow")
        send(page, MINE, "The water is cold.")
        expect(page.locator(f"{FINISHED} .translation")).to_contain_text("água")
        until(page, lambda: page.evaluate(ALL_KEPT))
        proxy.change("offline")
        page.reload()
        expect(page.locator("#notices")).to_contain_text("quickturn serve is running")
        send(page, MINE, "The water is cold.")
        expect(page.locator(".note").last).to_have_text("Offline copy")
        expect(page.locator(".card .translation").last).to_contain_text("água")
        send(page, MINE, "The dog is black.")
        proxy.change("none")
        expect(page.locator(FINISHED)).to_have_count(3)
        expect(page.locator(".notice")).to_have_count(0)


def test_a_remote_correction_replaces_the_draft_in_place(open_desk, seller, serious_findings):
    with bursty(0) as remote, serving_with(seller, remote=remote, remote_budget_ms=60_000) as url:
        design = {"task": "chat", "treatment": {"temperature": 0}}
        assert httpx.put(f"{url}/experiments/cold", json=design).is_success
        page = open_desk(url)
        send(page, MINE, "We are very sorry for the delay, and your order has left our warehouse.")
        expect(page.locator(f"{FINISHED} .translation.corrected")).to_have_text(CORRECTION)
        expect(page.locator(".note")).to_contain_text("Improved by")

        page.get_by_role("link", name="Latency").click()
        expect(page.locator(".remotes table")).to_contain_text(remote.split("/")[2])
        expect(page.locator(".experiments")).to_contain_text("cold")
        expect(page.locator(".waits tbody")).to_contain_text("Translation")
        page.locator(".trace summary").first.click()
        expect(page.locator(".waterfall").first).to_contain_text("Pre-processing")
        assert serious_findings(page) == []
        httpx.delete(f"{url}/experiments/cold")


@pytest.mark.slow
def test_a_pasted_photo_is_cropped_and_scaled_before_it_is_sent(open_desk, shop, serious_findings):
    page, photo = open_desk(shop), pictures.notice().resize((5600, 2200)).rotate(90, expand=True)
    (exif := photo.getexif())[ExifTags.Base.Orientation] = 6  # as a phone held upright saves it
    hand_over(page, "paste", "photo.jpg", pictures.saved(photo, "JPEG", exif=exif))
    expect(page.locator(".cropper img")).to_have_js_property("naturalWidth", 5600)
    box = page.locator(".cropper img").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + box["height"] * 0.5)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] + 9, box["y"] + box["height"] + 9)
    page.mouse.up()
    assert serious_findings(page) == []
    button(page, "Translate into Portuguese").click()
    expect(page.locator(f"{FINISHED} .regions .translation")).to_have_count(1)
    expect(page.locator(".regions .translation")).to_contain_text("entrega")
    name, data = downloaded(page, button(page, "Download"))
    width, height = pictures.opened(data).size
    assert name == "photo.pt.jpg" and 3.9e6 < width * height <= 4e6 and width > 4 * height


def test_a_dropped_document_shows_progress_outlives_a_reload_and_can_be_cancelled(
    open_desk, shop, go
):
    page = open_desk(shop)
    hand_over(page, "drop", "broken.docx", b"not a document")
    expect(page.locator(".job .failure")).to_contain_text("broken.docx")
    button(page, "Remove").click()
    for name in "dropped.txt", "条款.txt":
        with page.expect_request("**/events"):
            hand_over(page, "drop", name, b"The house is small.\n\nWe walk slowly.")
    page.reload()
    expect(page.locator(".job progress")).to_have_count(2)
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        button(page, "Cancel").first.click()
    assert [job["name"] for job in httpx.get(f"{shop}/jobs").json()["jobs"]] == ["条款.txt"]
    go.set()
    name, data = downloaded(page, button(page, "Download"))
    assert name == "条款.pt.txt" and "casa" in data.decode()


def test_a_catalogue_s_card_lists_what_to_review(open_desk, shop, go):
    go.set()
    page = open_desk(shop)
    hand_over(page, "drop", "a.csv", b"sku,name\nAB-1,The house is small.\nAB-2,www.shop.example\n")
    page.locator(".job summary", has_text="1 untranslated").click()
    expect(page.locator(".job li", has_text="B3: www.shop.example")).to_be_visible()


def test_a_missing_language_says_what_to_do(open_page, shop):
    chosen = """localStorage["quickturn.1.sides"] = '{"mine": "en", "theirs": "ja"}'"""
    page = open_page(f"{shop}/#translate", chosen)
    expect(page.locator(".mine .preview")).to_contain_text("no model from English to Japanese")


def test_a_browsers_language_with_no_model_is_not_the_default(open_page, shop):
    page = open_page(f"{shop}/#translate", locale="zh-CN")
    expect(page.get_by_label("客户的语言")).to_have_value("pt")
    expect(page.get_by_label("你的语言")).to_have_value("en")
