import base64
import json

import httpx
import pytest

from tests.pictures import HEADING, notice, opened, reads_as, saved
from tests.serving import running


@pytest.fixture(scope="module")
def post(firefox):
    with running(firefox) as url, httpx.Client(base_url=url, timeout=120) as http:

        def post(data=None, **fields):
            files = {"file": ("notice.jpg", saved(notice(), "JPEG") if data is None else data)}
            return http.post("/v1/images/translations", data={"target": "pt"} | fields, files=files)

        yield post


def test_the_reply_has_boxes_text_and_the_picture(post):
    reply = post().json()
    body, heading = reply["regions"]
    assert reads_as(heading["text"], HEADING)
    assert heading["box"]["y"] > body["box"]["y"] + body["box"]["height"]
    assert "casa" in body["translation"]
    assert (body["in_doubt"], body["verdicts"]) == (False, [])
    assert reply["media_type"] == "image/jpeg"
    assert opened(base64.b64decode(reply["b64_json"])).size == (reply["width"], reply["height"])


def test_regions_stream_before_the_whole(post):
    lines = post(stream="true", output_format="none").text.split("\n\n")
    events = [json.loads(line.removeprefix("data: ")) for line in lines if line]
    assert [event["type"] for event in events] == ["image.region", "image.region", "image.done"]
    assert reads_as(events[0]["text"], HEADING)
    assert "b64_json" not in events[-1]


def test_the_picture_alone_can_be_asked_for(post):
    reply = post(response_format="image", output_format="webp", area="0, 120, 560, 100")
    assert reply.headers["content-type"] == "image/webp"
    assert opened(reply.content).format == "WEBP"


@pytest.mark.parametrize("stream", ["true", "false"])
@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"data": b"\xff\xd8\xff\xe0 cut short"}, "corrupt_file"),
        ({"data": b"hello"}, "unsupported_file"),
        ({"area": "1,2,3"}, "invalid_value"),
        ({"area": "900,0,5,5"}, "invalid_value"),
        ({"target": ""}, "missing_required_parameter"),
        ({"target": "xx"}, "unsupported_language"),
        ({"source": "de"}, "unsupported_language"),
    ],
)
def test_bad_input_is_an_http_error(post, stream, fields, code):
    reply = post(stream=stream, **fields)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, code)
