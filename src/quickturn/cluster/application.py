"""The Ray Serve application. `quickturn.cluster.application:build` is its import path."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator
from ray import serve

from quickturn.cluster.policies import ReplicaRouter, scale
from quickturn.cluster.replica import Replica
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.keys import has_keys

# Failures only. Ray's access log has a line for every request.
LOGGING = {"log_level": "WARNING", "enable_access_log": False}
_REQUESTS = 100_000  # never reached: a replica refuses at once, where Ray would queue
_CLOSING_S = 5


class ClusterSize(BaseModel, extra="forbid"):
    """How many replicas there are, and how large each is."""

    replicas: int = Field(default=2, ge=1)
    max_replicas: int | None = None  # with more than `replicas`, their number follows the load
    cores: int = Field(default=2, ge=1)  # for each

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if (self.max_replicas or self.replicas) < self.replicas:
            raise ValueError("max_replicas is less than replicas")
        return self


def build(size: ClusterSize) -> serve.Application:
    """Build the application for a cluster of machines, from the settings that `serve` reads."""
    settings = Settings.load()
    if not has_keys(settings):
        raise InputError(
            "Other machines can reach a cluster, so run `quickturn keys create NAME` "
            "or set QUICKTURN_API_KEYS."
        )
    if not settings.database_url:
        raise InputError("A cluster's machines share a database, so set QUICKTURN_DATABASE_URL.")
    return application(size, {}, reserved_cores=size.cores)


def application(
    size: ClusterSize, overrides: dict[str, Any], reserved_cores: int
) -> serve.Application:
    """Build the deployment. `overrides` are settings, and Ray reserves so many cores a replica."""
    settings = Settings.load(**overrides)
    deployment = serve.deployment(
        serve.ingress()(Replica),
        ray_actor_options={"num_cpus": reserved_cores},
        max_ongoing_requests=_REQUESTS,
        request_router_config={
            "request_router_class": ReplicaRouter,
            "request_routing_stats_period_s": 0.5,
        },
        autoscaling_config={
            "min_replicas": size.replicas,
            "max_replicas": size.max_replicas or size.replicas,
            "policy": {"policy_function": scale},
            "look_back_period_s": 15,
            "upscale_delay_s": 5,
            "downscale_delay_s": 600,
        },
        health_check_period_s=2,
        max_constructor_retry_count=3,
        graceful_shutdown_wait_loop_s=0.5,
        graceful_shutdown_timeout_s=settings.drain_s + _CLOSING_S,
        logging_config=LOGGING,
    )
    return deployment.bind(overrides | {"threads": settings.threads or size.cores})
