"""Small, valid inputs with one of everything, for the fuzzer to damage."""

import io
import json
import zipfile

import av
import numpy as np
import pillow_heif
from aiortc import RTCConfiguration, RTCPeerConnection
from fpdf import FPDF
from PIL import Image, ImageDraw

PROSE = (
    "Dr. Lee paid $1,299.50 (12.5%) on 3/5/2026 at 10:30 am, the 2nd time, for 3-4 kg at -5°C. "
    "Call +1 (415) 555-0132 or see https://example.com/a?b=1, ann@example.com, order #AB-1234. "
    "**Twenty-one** thousand, 1/2, 5k, €3m, 1990s, v1.2.3, May 3rd, next Friday 🙂 {name}.\n"
    "2026年3月5日下午3:30，共￥1,200.50，约三百五十万元，电话13800138000，第2名，50%，3-5个。"
)
PAGE = """<!DOCTYPE html [<!ENTITY a "b">]><html lang="en"><head><meta charset="latin-1">
<title>A shop</title><meta name="description" content="Good chairs"><style>p {}</style></head>
<body dir=ltr><!-- note --><p title='A tip'>Press <b>the <a href="#x">red</a></b> button&nbsp;&amp;
wait.<br><img alt="A chair" src="data:image/png;base64,AAAA"><code>x</code></p><![CDATA[ a ]]>
<ul><li>One<li translate="no">Two</ul><input type="submit" value="Send"><pre>a b</pre></body></html>
"""
MARKDOWN = """---
title: "A shop"
---
# Chairs {#chairs}
Press *the **red*** [button](#chairs "A tip"), ~~not~~ `code`, $x^2$ or <b>this</b>.[^1]\\
![A chair](a.png) <https://example.com> &amp; [named][] {{ x }}

> [!NOTE]
> - [x] One
>   1. Two

| Name | Price \\| net |
|---|--:|
| Chair | 5 |

Tables
======
```python
code
```
<div title="Hi">Some words</div>

[named]: https://example.com
[^1]: A note.
"""
CUES = """1
00:00:01,000 --> 00:00:03,000
{\\an8}- <i>Please open
the door</i>, and

2
00:00:03,100 --> 00:00:05,000 X1:1
<v Ann>wait <00:00:04.000>here.</v>
(music) &amp;
"""
LETTER = """A letter

> The seller delivers the goods to the warehouse of the buyer within
> thirty days, and the buyer inspects every box on that day.

- One item
```
code
```
"""
TABLE = 'en,pt\r\n"A door, ""red""",Uma porta\r\nchair,=1+1\r\n"two\nlines",duas linhas\r\n'
TMX = """<?xml version="1.0"?><tmx version="1.4"><header srclang="en"/><body><tu>
<tuv xml:lang="en-US"><seg>A <bpt i="1">b</bpt>door</seg></tuv>
<tuv xml:lang="pt"><seg>Uma porta</seg></tuv></tu></body></tmx>"""
SETTINGS = """port = 80
api_keys = ["a"]
objectives = ["p95 first token under 500 ms"]
prefetch = 0.5
home = "~/a"
[[remote]]
url = "http://user:word@127.0.0.1:9/v1"
name = "near"
pairs = ["en-pt"]
[[rules]]
policy = "local"
[prices]
a = 1
"""
_TEXTS = {".txt": LETTER, ".md": MARKDOWN, ".html": PAGE, ".srt": CUES, ".csv": TABLE}
_TEXTS[".vtt"] = "WEBVTT\n\nNOTE a\n\n" + CUES.replace(",", ".")
_TEXTS[".ass"] = r"""[Events]
Format: Layer, Start, End, Style, Text
Dialogue: 0,0:00:01.00,0:00:02.00,A,{\an8}JOHN: a {\i1}red{\i0}\Ndoor
Dialogue: 0,0:00:02.00,0:00:03.00,A,MARY: {\k5}yes{\p1}m 0 0
"""
_TEXTS[".json"] = """// a
{"en": {"a": ["<b>%s</b> | %d", 1], "b": "{n, plural, one {# a} other {{b} &c}}",
"c": {"one": "a", "other": "b"},}}"""
_TEXTS[".yml"] = "en:\n  a: &x 'A %{b}'\n  c: [*x, d]\n  e:\n    one: a\n    other: |\n      b\n"
_TEXTS[".po"] = r"""msgid ""
msgstr "Language: ar\nPlural-Forms: nplurals=2; plural=n%9!=1;\n"

#, c-format, fuzzy
msgid "A \"door\""
msgid_plural "%d doors"
msgstr[0] "a"
msgstr[1] ""
#~ msgid "b"
"""
_TEXTS[".xlf"] = """<xliff version="1.2"><file><trans-unit id="a"><source>A <g id="1">red</g>
<bpt id="2">b</bpt>door<ept id="2"/><x id="3"/></source></trans-unit></file></xliff>"""
TBX = """<martif xml:lang="en"><termEntry><langSet xml:lang="en"><tig><term>door</term></tig>
</langSet><langSet xml:lang="pt"><tig><term>porta</term></tig></langSet></termEntry></martif>"""
DOCUMENTS = {suffix: text.encode() for suffix, text in _TEXTS.items()}


def lines(*values):
    return "\n".join(map(json.dumps, values)).encode()


def picture(format, mode="RGB"):
    image, file = Image.new(mode, (96, 32), "white"), io.BytesIO()
    ImageDraw.Draw(image).text((4, 4), "Open", "black", font_size=20)
    (exif := Image.Exif())[0x0112] = 1  # the orientation
    pillow_heif.register_heif_opener()
    pages = {"save_all": True, "append_images": [image]} if format == "TIFF" else {}
    image.save(file, format, exif=exif, **pages)
    return file.getvalue()


def recording(format, codec):
    tone = np.int16(8000 * np.sin(np.arange(4800) / 10))
    frame = av.AudioFrame.from_ndarray(tone[None], "s16", "mono")
    frame.sample_rate = 16_000
    with av.open(file := io.BytesIO(), "w", format) as container:
        stream = container.add_stream(codec, 16_000, layout="mono")
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


async def offer():
    """No candidates are gathered, so the server has nowhere to send to."""
    peer = RTCPeerConnection(RTCConfiguration([]))
    peer.addTransceiver("audio")
    made = await peer.createOffer()
    await peer.close()
    return made.sdp


def pdf():
    """Not compressed, so that damage reaches the page's text and lines."""
    document = FPDF()
    document.compress = False
    document.add_page()
    document.set_font("helvetica", "B", 20)
    document.multi_cell(0, text="Sales contract", link="https://example.com", new_x="LMARGIN")
    document.set_font("helvetica", "", 11)
    document.multi_cell(90, text=LETTER, new_x="LMARGIN")
    with document.table([("Product", "Price"), ("A chair", "49.95"), ("A table", "120")]):
        pass
    document.ellipse(20, 150, 60, 40, "F")
    return bytes(document.output())


def slim(archive):
    """Without the 800 kB of styles and themes that python-docx adds, which take all the time."""
    source, output = zipfile.ZipFile(io.BytesIO(archive)), io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as slimmed:
        for member in source.infolist():
            if member.file_size < 20_000 and "theme" not in member.filename:
                slimmed.writestr(member.filename, source.read(member))
    return output.getvalue()
