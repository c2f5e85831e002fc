"""`GET /remotes`, and `/experiments`: their results, and changing them without a restart."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

from fastapi import APIRouter, FastAPI, Request
from starlette.responses import JSONResponse, Response

from quickturn.engine import Engine
from quickturn.lab.experiments import ExperimentResults
from quickturn.routing.experiments.experiment import Design, Experiment, ExperimentStore
from quickturn.routing.router import describe_routing
from quickturn.runtime.errors import InputError
from quickturn.server.inputs import JSON, takes
from quickturn.server.requests import parsing

router = APIRouter()


@asynccontextmanager
async def connecting(app: FastAPI) -> AsyncIterator[None]:
    """Connections belong to an event loop, so the server's own opens them."""
    engine: Engine = app.state.engine
    engine.routing.attend()
    yield


@router.get("/remotes")
async def remotes(request: Request) -> Response:
    return JSONResponse(describe_routing(_engine(request).routing))


@router.get("/experiments")
async def experiments(request: Request) -> Response:
    def read() -> list[object]:
        return [*map(_results(request).of, _book(request).read())]

    return JSONResponse({"experiments": await asyncio.to_thread(read)})


@router.get("/experiments/{name}")
async def experiment(request: Request, name: str) -> Response:
    found = await asyncio.to_thread(_book(request).find, name)
    return JSONResponse(await asyncio.to_thread(_results(request).of, found))


@router.put("/experiments/{name}")
@takes(Design, JSON)
async def start(request: Request, name: str) -> Response:
    _require_admin(request)
    with parsing():
        design = Design.model_validate_json(await request.body())
    return await _change(request, partial(_book(request).start, name, design))


@router.post("/experiments/{name}/promote")
async def promote(request: Request, name: str) -> Response:
    return await _change(request, partial(_book(request).end, name, "promoted"))


@router.post("/experiments/{name}/stop")
async def stop(request: Request, name: str) -> Response:
    return await _change(request, partial(_book(request).end, name, "stopped"))


@router.delete("/experiments/{name}")
async def remove(request: Request, name: str) -> Response:
    return await _change(request, partial(_book(request).remove, name))


async def _change(request: Request, change: Callable[[], Experiment | None]) -> Response:
    """It is in force by the time that the reply goes out."""
    _require_admin(request)
    changed = await asyncio.to_thread(change)
    await _engine(request).routing.experiments.apply()
    if changed is None:
        return Response(status_code=204)
    return JSONResponse(await asyncio.to_thread(_results(request).of, changed))


def _require_admin(request: Request) -> None:
    if not request.scope.get("is_admin"):
        message = "Changing an experiment affects every client. Send one of the admin_keys."
        raise InputError(message, code="admin_key_required")


def _engine(request: Request) -> Engine:
    engine: Engine = request.app.state.engine
    return engine


def _book(request: Request) -> ExperimentStore:
    return _engine(request).routing.experiments.book


def _results(request: Request) -> ExperimentResults:
    state, engine = request.app.state, _engine(request)
    if not hasattr(state, "results"):
        state.results = ExperimentResults(engine.settings, engine.monitor.flush)
    results: ExperimentResults = state.results
    return results
