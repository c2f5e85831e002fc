from quickturn.cluster.balancing import TARGET_LOAD, candidates, replicas_for
from quickturn.runtime.replicas import located

IDLE, BUSY, FULL = {"load": 0.1}, {"load": 1}, {"load": 1, "is_full": True}


def test_a_request_goes_to_the_least_loaded_and_last_to_a_full_one():
    assert candidates("/", {}, {"a": BUSY, "b": IDLE, "c": FULL}) == ["b"]
    assert candidates("/", {}, {"a": FULL, "b": BUSY}) == ["b"]
    assert sorted(candidates("/", {}, {"a": IDLE, "new": {}, "c": BUSY})) == ["a", "new"]


def test_a_call_that_has_just_ended_does_not_send_a_whole_burst_elsewhere():
    assert sorted(candidates("/", {}, {"a": {"load": 0}, "b": {"load": 0.25}})) == ["a", "b"]


def test_an_id_leads_to_its_replica_however_full_and_anywhere_once_that_is_gone():
    url = f"/v1/realtime/calls/{located('rtc_1', 'a')}/hangup"
    assert candidates(url, {}, {"a": FULL, "b": IDLE}) == ["a"]
    assert candidates(url, {}, {"b": IDLE}) == ["b"]


def test_retries_stay_with_their_replica_when_another_goes():
    def chosen(names):
        asked = ({b"idempotency-key": b"%d" % n} for n in range(100))
        return [candidates("/", headers, dict.fromkeys(names, IDLE))[0] for headers in asked]

    before, after = chosen("abc"), chosen("ab")
    assert set(before) == set("abc")
    assert all(now == then for then, now in zip(before, after, strict=True) if then != "c")


def test_there_are_enough_replicas_to_keep_each_under_the_target():
    assert [replicas_for(loads) for loads in ([0, 0], [TARGET_LOAD], [1, 1])] == [1, 1, 4]
