"""`quickturn health`: whether the server that these settings describe is ready, for a container."""

import ssl
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Annotated
from urllib.parse import urlsplit

import typer

from quickturn.cli import flags
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.listener import url_of

PATIENCE_S = 10


def health(
    port: Annotated[int | None, typer.Option(help="The one that `serve` was given.")] = None,
    config: flags.Config = None,
) -> None:
    """Ask this machine's server whether it is ready. The status is 1 if it is not."""
    settings = Settings.load(config, port=port)
    scheme = "https" if settings.tls_certificate else "http"
    url = url_of(settings.host.strip("[]"), settings.port, scheme)
    address = urlsplit(url).netloc
    connection = HTTPConnection(address, timeout=PATIENCE_S)
    if settings.tls_certificate:
        # The certificate is for the public name, and nothing secret is sent or received.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        connection = HTTPSConnection(address, timeout=PATIENCE_S, context=context)
    try:
        connection.request("GET", "/health")
        status = connection.getresponse().status
    except (OSError, HTTPException) as error:
        raise QuickturnError(f"{url} does not answer: {error}.") from None
    finally:
        connection.close()
    if status != HTTPStatus.OK:
        raise QuickturnError(f"{url} is not ready: its /health answers {status}.")
    typer.echo(f"{url} is ready.")
