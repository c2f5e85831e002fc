"""`GET /status`: what the server is for, what it is waiting on, and what is amiss."""

from collections.abc import Callable
from dataclasses import asdict

from fastapi import APIRouter
from starlette.responses import JSONResponse

from quickturn.engine import Engine
from quickturn.models.store.progress import under_way
from quickturn.server.admission import Admission


def status_router(engine: Engine, is_warm: Callable[[], bool], admission: Admission) -> APIRouter:
    router = APIRouter()

    def health() -> dict[str, object]:
        status = "draining" if admission.is_draining else "ok" if is_warm() else "warming"
        return {"status": status, "models": list(map(asdict, engine.models.in_use()))}

    @router.api_route("/health", methods=["GET", "HEAD"])
    async def readiness() -> JSONResponse:
        body = health()
        return JSONResponse(body, 200 if body["status"] == "ok" else 503)

    @router.get("/status")
    async def status() -> JSONResponse:
        budget = engine.models.budget
        return JSONResponse(
            health()
            | {
                "only": engine.settings.only,
                "languages": engine.settings.languages,
                "progress": [asdict(step) for step in under_way()],
                "load": asdict(admission.load()),
                "memory": {
                    "used_mb": round(budget.used_mb),
                    "budget_mb": round(budget.budget_mb),
                    "unloads": budget.unloads,
                },
                "missed": list(engine.monitor.alerts.firing),
            }
        )

    return router
