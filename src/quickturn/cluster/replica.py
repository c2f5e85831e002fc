"""One replica: an engine, and the app that `quickturn serve` runs."""

import asyncio
import gc
import logging
from typing import Any

import ray
from ray import serve
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica as ray_replica
from starlette.types import ASGIApp

from quickturn.cluster.balancing import ReplicaLoad
from quickturn.engine import Engine
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.settings import Settings
from quickturn.server.admission import Admission
from quickturn.server.app import create_app


class Replica:
    """A Ray Serve replica. It gets no request until its constructor has warmed the models."""

    async def __init__(self, overrides: dict[str, Any]) -> None:  # type: ignore[misc]
        _listen_on_the_node_alone()
        name = serve.get_replica_context().replica_id.unique_id
        self._engine = Engine(Settings.load(**overrides, replica=name))
        await asyncio.to_thread(self._warm)
        self._admission = Admission(self._engine)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        app = create_app(self._engine, admission=self._admission)
        gc.freeze()  # a full collection over everything imported would stall a turn
        return app

    async def check_health(self) -> None:
        """Run one step on the scheduler. Ray replaces a replica that stops answering this."""
        await self._engine.scheduler.call(lambda: None, Urgency.TURN)

    async def record_routing_stats(self) -> ReplicaLoad:
        """Report the share of its capacity that is taken.

        How busy the models are would mislead: jobs give way, and one turn fills them for a moment.
        """
        taken = self._admission.load().ratio
        return ReplicaLoad(load=taken, is_full=taken >= 1)

    async def record_autoscaling_stats(self) -> dict[str, float]:
        busy = self._engine.scheduler.load(Urgency.BULK)
        return {"load": max(self._admission.load().ratio, busy)}

    async def __del__(self) -> None:
        """Wait for calls over WebRTC, which Ray knows nothing of, and close the engine."""
        if not hasattr(self, "_admission"):
            return
        self._admission.drain()
        while not self._admission.is_idle:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        await asyncio.to_thread(self._engine.close)

    def _warm(self) -> None:
        self._engine.warm(connect=False)
        if self._engine.settings.only in (None, "translate"):
            self._engine.resume_jobs()
        self._engine.models.store.retry_first_choices()
        for model in self._engine.models.in_use():
            if model.fallback:
                logging.getLogger("quickturn").warning("%s", model.fallback)


def _listen_on_the_node_alone() -> None:
    """Bind this replica's gRPC port to the node's address.

    Ray would open it on every interface, and has no setting for that. It makes one call for it,
    just after the constructor, and the function is put back then.
    """
    address = build_address(ray.util.get_node_ip_address(), 0)

    def add_port(server: object, _: str) -> object:
        ray_replica.add_port_to_grpc_server = add_port_to_grpc_server
        return add_port_to_grpc_server(server, address)

    ray_replica.add_port_to_grpc_server = add_port
