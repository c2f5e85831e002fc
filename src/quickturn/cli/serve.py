"""`quickturn serve` and `quickturn cluster`: one server, or several replicas of it."""

import gc
import logging
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from quickturn.cli import flags
from quickturn.cli.output import describe_models
from quickturn.cluster.local import local_ray
from quickturn.runtime import machine
from quickturn.runtime.errors import InputError, QuickturnError, StoreError
from quickturn.runtime.machine import usable_cores
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import database_file, has_database
from quickturn.runtime.store.keys import Keys, stored_keys
from quickturn.runtime.workspaces import DEFAULT
from quickturn.server.hosting.listener import Port, Tls, listen, local_url
from quickturn.server.hosting.supervisor import POLL_S, Supervisor, SupervisorLink

if TYPE_CHECKING:
    from quickturn.engine import Engine
    from quickturn.server.admission import Admission
    from quickturn.server.hosting.sharing import Share


def serve(
    host: Annotated[str | None, Option(help="Needs API keys unless it is loopback.")] = None,
    port: Annotated[int | None, Option(help="8000 by default; 0 takes a free one.")] = None,
    config: flags.Config = None,
    asr: flags.Asr = None,
    llm: flags.Llm = None,
    llm_model: flags.LlmModel = None,
    voice: flags.Voice = None,
    translator: flags.Translator = None,
    remote: flags.Remote = None,
    assistant: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]FILE", help="An assistant's Python file. Name any further ones."),
    ] = None,
    instructions: flags.Instructions = None,
    temperature: flags.Temperature = None,
    languages: flags.Languages = None,
    only: flags.Only = None,
    no_fillers: Annotated[bool, Option("--no-fillers", help="Never fill a wait.")] = False,
    share: Annotated[
        bool, Option("--share", help="Let phones on this network in, with HTTPS and a key.")
    ] = False,
) -> None:
    """Serve the web page and the OpenAI, LibreTranslate and DeepL APIs."""
    settings = Settings.load(
        config,
        host=host,
        port=port,
        asr=asr,
        llm=llm,
        llm_model=llm_model,
        voice=voice,
        translator=translator,
        remote=remote or None,
        **_assistant_settings(assistant or []),
        instructions=instructions,
        temperature=temperature,
        languages=languages,
        only=only,
        fillers=False if no_fillers else None,
    )
    _check_nothing_is_left_behind(settings)
    shared = None
    tls = Tls.of(settings)
    if share:
        from quickturn.server.hosting.sharing import Share

        shared = Share.open(settings, host)
        settings = shared.settings
        tls = Tls(shared.certificate.path)
    machine.share_arenas()
    with closing(Port(settings)) as opened:
        work = partial(_run_server, settings, shared, opened, tls)
        Supervisor(work, settings.drain_s, opened.prepare_for_restart).run()


def _check_nothing_is_left_behind(settings: Settings) -> None:
    """Refuse an empty PostgreSQL in place of an SQLite that holds the keys and the data."""
    file = database_file(settings)
    if not (settings.database_url and file.exists()):
        return
    from quickturn.runtime.store.database import Sqlite, holds_data, open_database

    with suppress(StoreError):  # a server starts while its database is away
        with closing(Sqlite(file)) as old, old.reading() as connection:
            if not holds_data(connection):
                return
        with closing(open_database(settings)) as new, new.reading() as connection:
            if not holds_data(connection):
                raise InputError(
                    f"The database of database_url is empty, and {file} holds keys, entries, "
                    "glossaries or jobs. To bring them along, run `quickturn backup FILE` without "
                    "database_url and `quickturn restore FILE` with it. To start empty, move "
                    "that file away."
                )
        typer.echo(f"What {file} holds is not used, as database_url is set.", err=True)


def _assistant_settings(given: list[str]) -> dict[str, Any]:
    """Split the --assistant flags into the main assistant's file and the named ones."""
    files: dict[str, str] = {}
    for flag in given:
        name, has_name, file = flag.partition("=")
        if not has_name or Path(flag).is_file():
            name, file = "", flag
        if name in files:
            raise InputError("Give each further --assistant a name of its own, as NAME=FILE.")
        files[name] = file
    return {"assistant": files.pop("", None), "assistants": files or None}


def _run_server(
    settings: Settings,
    shared: "Share | None",
    port: Port,
    tls: Tls | None,
    parent: SupervisorLink,
) -> None:
    """Run the engine and the server until a signal, in the process that the supervisor watches."""
    from quickturn.engine import Engine

    listener = port.listener
    with Engine(settings) as engine:
        # Loading models mostly releases the GIL, so the web framework is imported meanwhile.
        warming = ThreadPoolExecutor(1).submit(_warm, engine)
        from quickturn.server.admission import Admission
        from quickturn.server.app import create_app
        from quickturn.server.hosting.idle import IdleCollector
        from quickturn.server.hosting.runner import hosted

        admission = Admission(engine)
        app = create_app(engine, lambda: warming.done() and not warming.exception(), admission)
        with hosted(app, listener, tls) as server:
            warming.result()
            parent.report_ready()
            gc.freeze()  # a full collection over everything imported would stall a turn
            engine.models.store.retry_first_choices()
            if not parent.restarted:
                typer.echo("\n".join(describe_models(engine.models)))
                _mention_unread_entries(settings)
                if shared:
                    _print_links(shared, listener.getsockname()[1])
                typer.echo(f"Ready at {local_url(listener, 'https' if tls else 'http')}")
            collector = IdleCollector(engine.scheduler)
            while not parent.stop_signal:
                collector.look()
                if not server.is_alive():
                    raise QuickturnError("The server stopped unexpectedly.")
                time.sleep(POLL_S)
            if parent.stop_signal == signal.SIGTERM:
                _drain(admission, settings.drain_s)


def _drain(admission: "Admission", limit_s: float) -> None:
    """Refuse new work, and wait for the calls and requests that are under way."""
    admission.drain()
    until_s = time.monotonic() + limit_s
    while not admission.is_idle and time.monotonic() < until_s:
        time.sleep(POLL_S)


def _mention_unread_entries(settings: Settings) -> None:
    """Say so if the default workspace has entries or glossaries that no key reads."""
    if not has_database(settings):
        return
    from quickturn.runtime.store.database import open_database
    from quickturn.runtime.store.schema import glossaries, memory

    with suppress(QuickturnError), closing(open_database(settings)) as database:
        keys = Keys(settings, stored_keys(database))
        if not keys.exist or DEFAULT in keys.owners():
            return
        for table in (memory, glossaries):
            if database.fetch(table.select().filter_by(owner=DEFAULT, is_shared=False).limit(1)):
                typer.echo(
                    "No key reads some entries or glossaries of the workspace default. "
                    "`quickturn workspaces share` lets every key, and `workspaces merge` one.",
                    err=True,
                )
                return


def _print_links(share: "Share", port: int) -> None:
    from quickturn.server.hosting.sharing import qr_code

    links = share.links(port)
    typer.echo()
    with suppress(UnicodeEncodeError):  # a log in a Windows code page still gets the links
        for row in qr_code(links[0]).splitlines():
            typer.secho(row, fg="bright_white", bg="black")
    typer.echo("\nScan the code, or open a link. Whoever has it can use this server:")
    typer.echo("\n".join(f"  {link}" for link in links))
    typer.echo("A browser warns once about the certificate. Go on if its SHA-256 fingerprint is")
    typer.echo(f"  {share.certificate.fingerprint}\n")


def _warm(engine: "Engine") -> None:
    engine.warm(connect=False)  # the server's own event loop does that
    if engine.settings.only in (None, "translate"):
        engine.resume_jobs()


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
    cores = max(usable_cores() // most, 1)
    tls = Tls.of(settings)
    with listen(settings) as listener:  # which checks the address, for Ray to listen there
        url = local_url(listener, "https" if tls else "http")
        address = listener.getsockname()
    if settings.database_url:
        from quickturn.runtime.store.database import open_database

        open_database(settings).close()  # a wrong one is reported at once, in a line
    _check_nothing_is_left_behind(settings)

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
