"""Our load balancing and scaling, in the form that Ray Serve calls."""

import pickle
from typing import Any

from ray.serve.config import AutoscalingContext
from ray.serve.request_router import PendingRequest, RequestRouter, RunningReplica

from quickturn.cluster.balancing import candidates, replicas_for


class ReplicaRouter(RequestRouter):  # type: ignore[misc]
    """The request router of Ray's proxies."""

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        named = {replica.replica_id.unique_id: replica for replica in candidate_replicas}
        url = ""
        headers = {}
        if pending_request:
            pending_request.routing_context.should_backoff = True  # else a retry would spin
            scope = pickle.loads(pending_request.args[0]).asgi_scope  # from this very process
            url = f"{scope['path']}?{scope['query_string'].decode('latin-1')}"
            headers = dict(scope["headers"])
        stats = {name: replica.routing_stats for name, replica in named.items()}
        return [[named[name] for name in candidates(url, headers, stats)]]


def scale(context: AutoscalingContext) -> tuple[int, dict[str, Any]]:
    """Return the number of replicas that the load calls for. Ray applies the bounds and delays."""
    loads = (context.aggregated_metrics or {}).get("load")
    return replicas_for(loads.values()) if loads else context.target_num_replicas, {}
