"""The module that other pages can use, and the page's parsers, on seeded input."""

import json
import random
from itertools import pairwise

import numpy as np
import pytest

from tests.harness.bursty_server import BLOCKS, PROSE
from tests.server.dialogue import serving_with

IMPORT = "const client = await import('/assets/client/quickturn.js');"
# Runs timers in order on a clock of its own, so that the machine's load changes nothing.
PACE = f"""async (streams) => {{
  {IMPORT}
  return streams.map((arrivals) => {{
    let now = 0, timers = [];
    performance.now = () => now;
    window.setTimeout = (run, ms) => (timers.push({{ at: now + ms, run }}), timers.at(-1));
    window.clearTimeout = (timer) => (timers = timers.filter((other) => other !== timer));
    const shown = [], pacer = new client.Pacer((piece) => shown.push([now, piece]));
    for (const [at, text] of arrivals) setTimeout(() => pacer.push(text), at);
    setTimeout(() => pacer.end(), arrivals.at(-1)[0]);
    while (timers.length) {{
      const next = timers.sort((a, b) => a.at - b.at).shift();
      now = next.at;
      next.run();
    }}
    return shown;
  }});
}}"""
SCRAPS = (
    *("word", " ", " ", "\n", "\n\n", "- ", "12. ", "| a | b |", "|---|", "```", "**", "*", "`"),
    *("# ", "你好。", "😊", "<img src=x onerror=alert(1)>", "[a](javascript:b)", "&lt;", "\r\n"),
)


@pytest.fixture
def page(open_page, shop):
    return open_page(f"{shop}/health")


def cut(text, chance):
    places = sorted(chance.choices(range(len(text) + 1), k=chance.randint(0, 20)))
    return [text[start:end] for start, end in pairwise([0, *places, len(text)])]


def jumbles(chance):
    return [BLOCKS, *("".join(chance.choices(SCRAPS, k=25)) for _ in range(300))]


@pytest.mark.parametrize("words", [PROSE.split(), list("您的包裹已于周一发出" * 20)])
def test_words_that_come_in_bursts_are_shown_evenly(page, words):
    space, chance, streams = " " * words[0].isascii(), random.Random(0), []
    for _ in range(20):
        bursts = [burst for burst in range(99) for _ in range(chance.randint(6, 14))]
        streams.append([[500 * at, space + word] for at, word in zip(bursts, words, strict=False)])
    for arrivals, shown in zip(streams, page.evaluate(PACE, streams), strict=True):
        gaps_ms = np.diff([at for at, _ in shown])
        assert len(shown) == len(words) and shown[0][0] == 0
        assert np.percentile(gaps_ms, 95) < 2 * np.median(gaps_ms)
        assert shown[-1][0] <= arrivals[-1][0] + 750


def test_the_pieces_are_the_same_however_the_text_is_cut(page):
    texts = jumbles(chance := random.Random(1))
    streams = [list(enumerate(parts)) for text in texts for parts in ([text], cut(text, chance))]
    pieces = [[piece for _, piece in shown] for shown in page.evaluate(PACE, streams)]
    assert pieces[::2] == pieces[1::2]
    assert ["".join(each) for each in pieces[::2]] == texts


def test_markdown_makes_only_its_own_elements_and_loses_no_word(page):
    draw = """async (streams) => {
      const { drawMarkdown } = await import("/assets/talk/markdown.js");
      return streams.map((parts) => {
        const [growing, whole] = [1, 2].map(() => document.createElement("div"));
        parts.forEach((_, count) => drawMarkdown(growing, parts.slice(0, count + 1).join("")));
        drawMarkdown(whole, parts.join(""));
        const tags = [...whole.querySelectorAll("*")].map(({ localName }) => localName);
        return [growing.isEqualNode(whole), tags, whole.textContent];
      });
    }"""
    texts = jumbles(chance := random.Random(2))
    allowed = {
        "p",
        "strong",
        "em",
        "code",
        "pre",
        "ul",
        "ol",
        "li",
        "div",
        "table",
        "tr",
        "th",
        "td",
    }
    drawn = page.evaluate(draw, [cut(text, chance) for text in texts])
    for text, (same, tags, shown) in zip(texts, drawn, strict=True):
        assert same and set(tags) <= allowed
        assert "```" in text or shown.count("word") == text.count("word")


def test_events_are_the_same_however_the_stream_is_cut(page):
    chance, streams, wanted = random.Random(3), [], []
    for _ in range(300):
        data = ["\n".join(chance.choices(["a: b", " 你", "", "\u2028"], k=2)) for _ in range(3)]
        wanted.append([{"id": str(n), "event": "part", "data": d} for n, d in enumerate(data)])
        fields = (
            f": hi\nid:{n}\nevent: part\ndata: " + d.replace("\n", "\ndata: ")
            for n, d in enumerate(data)
        )
        text = "\n\n".join([*fields, "data: cut off"])
        streams.append(cut(text.replace("\n", chance.choice(["\n", "\r\n", "\r"])), chance))
    parse = f"""async (streams) => {{
      {IMPORT}
      return streams.map((parts) => parts.flatMap(client.eventParser()));
    }}"""
    assert page.evaluate(parse, streams) == wanted


def test_a_congested_link_gets_only_the_sound_around_speech(page):
    feed = f"""async () => {{
      {IMPORT}
      const sent = [], socket = {{ backlogBytes: 0, send: () => sent.push(frame) }};
      const uplink = new client.Uplink("append");
      let frame = 0;
      uplink.thrifty = false;
      uplink.attach(socket);
      for (; frame < 1000; frame++) {{
        if (frame === 200) socket.backlogBytes = 1e5;
        const level = frame >= 500 && frame < 550 ? 0.2 : 0.003;
        uplink.hear(new Float32Array(480).fill(level), frame * 20);
      }}
      return [sent, uplink.capturedAt(220 * 20 + 10)];
    }}"""
    sent, captured_at = page.evaluate(feed)
    before, after = 20, 99  # frames
    assert sent == [*range(200), *[500] * before, *range(500, 550 + after)]
    assert captured_at == 500 * 20 - 10  # the speech's own time, though silence was left out


def test_another_sites_page_can_import_the_module(browser, seller, shop):
    use = """async (server) => {
      const { Pacer, streamEvents } = await import(`${server}/assets/client/quickturn.js`);
      const url = `${server}/translate/stream?q=The house is small.&source=en&target=pt`;
      const { promise, resolve } = Promise.withResolvers(), shown = [];
      const pacer = new Pacer((piece) => shown.push(piece), resolve);
      for await (const { event, data } of streamEvents(url, { isLast: (e) => e.event === "done" }))
        if (event === "part") pacer.push(data.text);
      pacer.end();
      return promise.then(() => JSON.stringify(shown));
    }"""
    with serving_with(seller, allowed_origins=shop) as url, browser.new_page() as page:
        page.goto(f"{shop}/health")
        assert " casa" in json.loads(page.evaluate(use, url))
