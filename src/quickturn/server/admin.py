"""The operator's routes: health, status, metrics, alerts, remotes and experiments.

They leave no traces, which would drown what users waited for.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from starlette.responses import PlainTextResponse
from typing_extensions import TypedDict

from quickturn.lab.experiments import ExperimentResults
from quickturn.models.registry import ModelStatus
from quickturn.models.store.progress import ProgressStep, under_way
from quickturn.routing.experiments.experiment import Design, Experiment, ExperimentStore
from quickturn.runtime.telemetry.monitor import Alert
from quickturn.server.admission import Admission, ServerLoad
from quickturn.server.context import current_client
from quickturn.server.policy import policy
from quickturn.server.requests import json_body

router = APIRouter()


# Health


class HealthResponse(TypedDict):
    """Whether the server is ready, and the models that it has chosen."""

    status: Literal["ok", "warming", "draining"]
    models: list[ModelStatus]


class MemoryUse(TypedDict):
    """The memory that the models take, and how often one was unloaded to make room."""

    used_mb: int
    budget_mb: int
    unloads: int


class StatusResponse(HealthResponse):
    """The health, with the downloads in `progress` and the `missed` objectives."""

    only: str | None
    languages: tuple[str, ...]
    progress: list[ProgressStep]
    load: ServerLoad
    memory: MemoryUse
    missed: list[str]


class AlertList(TypedDict):
    """One alert for each objective that is being missed."""

    alerts: list[Alert]


@router.get("/health", responses={503: {"model": HealthResponse}})
@policy(key="linkable", trace=None)
async def health(request: Request, response: Response) -> HealthResponse:
    """Say whether the server is ready for requests. It answers 503 if not."""
    body = _health(request.app.state.admission)
    if body["status"] != "ok":
        response.status_code = 503
    return body


@router.get("/status")
@policy(admission="exempt", trace=None)
async def status(request: Request) -> StatusResponse:
    """Say what the server is for, what it is waiting on, how full it is, and what is amiss."""
    engine = current_client().engine
    admission: Admission = request.app.state.admission
    budget = engine.models.budget
    return {
        **_health(admission),
        "only": engine.settings.only,
        "languages": engine.settings.languages,
        "progress": under_way(),
        "load": admission.load(),
        "memory": {
            "used_mb": round(budget.used_mb),
            "budget_mb": round(budget.budget_mb),
            "unloads": budget.unloads,
        },
        "missed": list(engine.monitor.alerts.firing),
    }


def _health(admission: Admission) -> HealthResponse:
    server = current_client().server
    models = server.engine.models.in_use()
    if admission.is_draining:
        return {"status": "draining", "models": models}
    return {"status": "ok" if server.is_warm() else "warming", "models": models}


@router.get("/metrics", response_class=PlainTextResponse)
@policy(admission="exempt", trace=None)
async def metrics() -> Response:
    """Return the metrics in Prometheus's text format."""
    monitor = current_client().engine.monitor
    monitor.tasks = len(asyncio.all_tasks())
    text = await asyncio.to_thread(monitor.scrape)
    return Response(text, media_type="text/plain; version=0.0.4")


@router.get("/alerts")
@policy(trace=None)
async def list_alerts() -> AlertList:
    """List the objectives that are being missed."""
    return {"alerts": list(current_client().engine.monitor.alerts.firing.values())}


@router.get("/remotes")
@policy(trace=None)
async def list_remotes() -> dict[str, Any]:
    """Describe the remote models' health, and what each has served."""
    return current_client().engine.routing.describe()


# Experiments


class ExperimentList(TypedDict):
    """Each experiment's design, with the measurements of its two arms."""

    experiments: list[dict[str, Any]]


@router.get("/experiments")
@policy(trace=None)
async def list_experiments() -> ExperimentList:
    """List every experiment with its results."""
    experiments = await asyncio.to_thread(_store().read)
    return {"experiments": [await _results_of(experiment) for experiment in experiments]}


@router.get("/experiments/{name}")
@policy(trace=None)
async def get_experiment(name: str) -> dict[str, Any]:
    """Return one experiment with its results."""
    return await _results_of(await asyncio.to_thread(_store().find, name))


@router.put("/experiments/{name}")
@policy(key="admin", trace=None)
async def start_experiment(
    name: str, design: Annotated[Design, json_body(Design)]
) -> dict[str, Any]:
    """Start an experiment, without a restart."""
    return await _change(partial(_store().start, name, design))


@router.post("/experiments/{name}/promote")
@policy(key="admin", trace=None)
async def promote_experiment(name: str) -> dict[str, Any]:
    """End an experiment, and give its treatment to everybody."""
    return await _change(partial(_store().end, name, "promoted"))


@router.post("/experiments/{name}/stop")
@policy(key="admin", trace=None)
async def stop_experiment(name: str) -> dict[str, Any]:
    """End an experiment, and go back to its control."""
    return await _change(partial(_store().end, name, "stopped"))


@router.delete("/experiments/{name}", status_code=204, response_class=Response)
@policy(key="admin", trace=None)
async def remove_experiment(name: str) -> None:
    """Forget an experiment."""
    await asyncio.to_thread(_store().remove, name)
    await current_client().engine.routing.experiments.apply()


async def _change(change: Callable[[], Experiment]) -> dict[str, Any]:
    """Change an experiment and return its results. It is in force before the reply goes out."""
    experiment = await asyncio.to_thread(change)
    await current_client().engine.routing.experiments.apply()
    return await _results_of(experiment)


def _store() -> ExperimentStore:
    return current_client().engine.routing.experiments.store


async def _results_of(experiment: Experiment) -> dict[str, Any]:
    results = current_client().server.shared(_new_results)
    return await asyncio.to_thread(results.of, experiment)


def _new_results() -> ExperimentResults:
    engine = current_client().engine
    return ExperimentResults(engine.settings, engine.monitor.flush)
