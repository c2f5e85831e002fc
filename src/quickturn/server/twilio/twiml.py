"""The instructions with which a webhook answers Twilio."""

import re
from xml.sax.saxutils import escape, quoteattr

from starlette.responses import Response

_NUMBER = re.compile(r"\+?\d[\d ().-]*")


def connect(stream_url: str, then_url: str) -> Response:
    """Twilio asks `then_url` what to do once the stream has closed."""
    stream = f"<Stream url={quoteattr(stream_url)}/>"
    return _response(f"<Connect action={quoteattr(then_url)}>{stream}</Connect>")


def transfer(to: str) -> Response:
    """To a number, a SIP address, or else the queue of that name."""
    if _NUMBER.fullmatch(to):
        return _response(f"<Dial><Number>{re.sub(r'[^+0-9]', '', to)}</Number></Dial>")
    if to.lower().startswith("sip:"):
        return _response(f"<Dial><Sip>{escape(to)}</Sip></Dial>")
    return _response(f"<Enqueue>{escape(to)}</Enqueue>")


def busy() -> Response:
    return _response('<Reject reason="busy"/>')


def hang_up() -> Response:
    return _response("<Hangup/>")


def _response(verb: str) -> Response:
    document = f'<?xml version="1.0" encoding="UTF-8"?><Response>{verb}</Response>'
    return Response(document, media_type="text/xml")
