import pytest

from quickturn.runtime.scheduler import FADE_S, FadingUsage


@pytest.mark.parametrize("step_s", [0.01, 5.0])
def test_cores_that_never_rest_are_full_and_are_then_forgotten(step_s):
    now_s = 0.0
    usage = FadingUsage(lambda: now_s)
    while now_s < 20:
        now_s += step_s
        usage.charge("busy", step_s)
    assert usage.used_s() == {"busy": pytest.approx(FADE_S, rel=1e-3)}
    now_s += 30
    assert usage.used_s() == {}
