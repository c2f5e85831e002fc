import time
from datetime import UTC, datetime

import pytest

from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore
from tests.harness.faults import FAULTS, FaultInjector
from tests.server.dialogue import PATIENCE_S, serving_with


@pytest.fixture(scope="module")
def sabotaged(engine, tmp_path_factory):
    saboteur = FaultInjector(home := tmp_path_factory.mktemp("faults"))
    with serving_with(engine, assistant=saboteur.assistant, home=home) as url:
        yield saboteur, url, home


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.slow
def test_a_fault_in_a_real_server_is_named(fault, sabotaged, engine, found):
    """On a machine so slow that it is itself the bottleneck, the fault grows until it is not."""
    saboteur, url, home = sabotaged
    store, causes = TraceStore(home / FILE_NAME), []
    for delay_s in (0.2, 0.8, 3.2, 12.8):
        since_s = time.time()
        saboteur.inject(fault, engine, url, delay_s, 1, spoken=False)
        deadline_s = time.monotonic() + PATIENCE_S
        while not any(
            row["api"] and row["reported"] | (fault == "tool") for row in store.read(since_s)
        ):
            assert time.monotonic() < deadline_s
            time.sleep(0.02)
        (section, *_) = found(home, "--since", datetime.fromtimestamp(since_s, UTC))["sections"]
        causes.append(section["diagnosis"]["bottleneck"]["cause"])
        if causes[-1] == fault:
            break
    assert causes[-1] == fault, causes
