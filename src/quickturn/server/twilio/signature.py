"""Whether a request came from Twilio, which signs it with the account's auth token."""

import hmac
from base64 import b64encode

from starlette.datastructures import URL
from starlette.requests import Request

from quickturn.runtime.errors import InputError
from quickturn.runtime.http import is_loopback
from quickturn.runtime.settings import Settings
from quickturn.server.requests import Fields


def public_url(request: Request, settings: Settings) -> URL:
    """The address that Twilio asked for, before a proxy took off its TLS."""
    url = request.url
    if settings.public_url:
        return URL(settings.public_url.rstrip("/") + url.path).replace(query=url.query)
    return url if is_loopback(url.hostname or "") else url.replace(scheme="https")


def check(request: Request, fields: Fields, settings: Settings) -> None:
    """Twilio cannot send an API key. A server with no keys and no token is open, as elsewhere."""
    if settings.twilio_auth_token is None:
        if settings.api_keys:
            message = "Telephone calls are off. Set twilio_auth_token to take them."
            raise InputError(message, code="invalid_api_key")
        return
    token, url = settings.twilio_auth_token.get_secret_value(), public_url(request, settings)
    offered = request.headers.get("x-twilio-signature", "").encode("latin-1")
    # Twilio leaves the port out of what it signs for some kinds of request.
    urls = (url, url.replace(port=None), url.replace(port=url.port or 443))
    if not any(hmac.compare_digest(offered, _signature(token, each, fields)) for each in urls):
        raise InputError(
            f"X-Twilio-Signature does not match for {url.replace(query='')}. "
            "Check the twilio_auth_token and public_url settings.",
            code="invalid_api_key",
        )


def _signature(token: str, url: URL, fields: Fields) -> bytes:
    pairs = {
        (name, value)
        for name, values in fields.items()
        for value in (values if isinstance(values, list) else [values])
    }
    signed = str(url) + "".join(name + value for name, value in sorted(pairs))
    return b64encode(hmac.digest(token.encode(), signed.encode(), "sha1"))
