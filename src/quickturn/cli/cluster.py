"""`quickturn cluster`: what `serve` runs, as several replicas on this machine."""

import logging
import signal
import time
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer import Option

from quickturn.cli import flags
from quickturn.cluster.local import local_ray
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.machine import MAX_DEFAULT_THREADS, usable_cores
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.listener import Tls, listen, local_url


def cluster(
    replicas: Annotated[int, Option(min=1, help="How many are always warm.")] = 2,
    max_replicas: Annotated[int | None, Option(help="Add more under load, up to this.")] = None,
    host: Annotated[str | None, Option(help="Needs API keys unless it is loopback.")] = None,
    port: Annotated[int | None, Option(help="8000 by default; 0 takes a free one.")] = None,
    config: flags.Config = None,
    asr: flags.Asr = None,
    llm: flags.Llm = None,
    voice: flags.Voice = None,
    translator: flags.Translator = None,
    languages: flags.Languages = None,
    only: flags.Only = None,
) -> None:
    """Serve from several replicas on Ray Serve. It needs the `cluster` extra."""
    overrides: dict[str, Any] = {
        "config": config.absolute() if config else None,
        "host": host,
        "port": port,
        "asr": asr,
        "llm": llm,
        "voice": voice,
        "translator": translator,
        "languages": languages,
        "only": only,
    }
    settings = Settings.load(**overrides)
    most = replicas if max_replicas is None else max_replicas
    if most < replicas:
        raise InputError("--max-replicas is less than --replicas.")
    cores = min(max(usable_cores() // most, 1), MAX_DEFAULT_THREADS)
    tls = Tls.of(settings)
    with listen(settings) as listener:  # which checks the address, for Ray to listen there
        url = local_url(listener, "https" if tls else "http")
        address = listener.getsockname()
    if settings.database_url:
        from quickturn.runtime.store.database import open_database

        open_database(settings).close()  # a wrong one is reported at once, in a line

    with local_ray():
        from ray import serve

        from quickturn.cluster.application import LOGGING, ClusterSize, application

        logging.getLogger("ray.serve").setLevel(logging.WARNING)
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # in place of Ray's
        http = {"host": address[0], "port": address[1]}
        if tls:
            key = tls.key or tls.certificate
            http |= {"ssl_certfile": str(tls.certificate), "ssl_keyfile": str(key)}
        serve.start(http_options=http, logging_config=LOGGING)
        size = ClusterSize(replicas=replicas, max_replicas=most, cores=cores)
        try:
            serve.run(application(size, overrides, reserved_cores=0), logging_config=LOGGING)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise QuickturnError(f"The replicas did not start. {cause}") from None
        with suppress(KeyboardInterrupt):
            typer.echo(f"Ready at {url}")
            while True:
                time.sleep(1)
        serve.delete("default")  # which drains the replicas while the proxy still runs
