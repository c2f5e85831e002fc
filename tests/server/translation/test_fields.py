from contextlib import suppress
from urllib.parse import urlencode

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.runtime.errors import InputError
from quickturn.server.requests import form_fields, json_fields

quick = settings(derandomize=True, max_examples=100, deadline=None)
FORM = "application/x-www-form-urlencoded"


@quick
@given(st.dictionaries(st.text("abc_ &=é"), st.text() | st.lists(st.text(), min_size=2)))
def test_a_form_comes_back_as_it_was_written(fields):
    assert form_fields(urlencode(fields, doseq=True).encode()) == fields


@quick
@given(st.binary() | st.text('{}[]":,\\ud8%&=q0').map(str.encode))
def test_any_bytes_give_fields_or_an_input_error(data):
    for parser in form_fields, json_fields:
        with suppress(InputError):
            assert isinstance(parser(data), dict)


@pytest.mark.parametrize(
    "body",
    [
        "q=你好 😊&source=zh&target=zh",
        '{"q": "你好 😊", "source": "zh", "target": "zh"}',
        '\ufeff{"q": "你好 😊", "source": "zh", "target": "zh"}',
        "q=你好 😊&source=zh&target=zh&unused=" + "%20" * 10_000,
    ],
    ids=["unescaped", "json", "bom", "long"],
)
def test_what_curl_sends_is_read_as_it_was_meant(ann, body):
    response = ann.post("/translate", content=body, headers={"content-type": FORM})
    assert response.json()["translatedText"] == "你好 😊"


@pytest.mark.parametrize(
    ("kind", "body", "named"),
    [
        ("application/json", '{"q": ', "Invalid JSON"),
        ("application/json", '{"q": "\\ud83d"}', "Invalid JSON"),
        ("application/json", "[" * 100_000, "Invalid JSON"),
        ("application/json", '["Hello"]', "object"),
        (FORM, "q=%C4%E3%BA%C3", "UTF-8"),
        (FORM, "q=a&" * 3000, "2,000 fields"),
        ("multipart/form-data", "q=a", "boundary"),
        ("multipart/form-data; boundary=x", "q=a", "form"),
    ],
    ids=lambda value: value[:20],
)
def test_a_body_that_cannot_be_read_says_why(ann, kind, body, named):
    response = ann.post("/translate", content=body, headers={"content-type": kind})
    assert (response.status_code, named in response.json()["error"]) == (400, True)
