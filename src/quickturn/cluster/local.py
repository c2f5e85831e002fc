"""A Ray of our own on this machine, which listens on loopback and contacts nothing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system. Ray then takes loopback for its address, where it would
    # find one by connecting a socket to 8.8.8.8.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",  # its ports run code for whoever asks, other users included
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would copy the folder and install it again
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # it would hide the GPUs from `provider`
    # Only the dashboard would read these two.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    # deploy/Dockerfile sets the rest too.
    "RAY_worker_niceness": "0",  # at Ray's 15, any other program delays a call
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",  # each packet would change threads twice
    "RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP": "0",
    "RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH": "quickturn.cluster.proxy.middlewares",
}
_OBJECT_STORE_BYTES = 256 << 20  # only large replies pass through it


@contextmanager
def local_ray() -> Iterator[None]:
    """Run Ray for the length of a block. Ray must not have been imported yet."""
    os.environ.update(_VARIABLES, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray
    from ray._private.node import Node

    # With the dashboard and usage reporting both off, Ray still starts the dashboard's process,
    # which then asks three clouds' metadata services where it is.
    start_api_server = Node.start_api_server
    Node.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
    try:
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=0,
            num_gpus=0,
            resources={"TPU": 0},  # or else it may ask Google's metadata service
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level="warning",
        )
    finally:
        Node.start_api_server = start_api_server
    try:
        yield
    finally:
        ray.shutdown()
