"""The rules, on a clock of the test's, with costs that it reports as a finished request would."""

from contextlib import ExitStack, suppress

import pytest

from quickturn.engine import Engine
from quickturn.runtime.errors import BusyError
from quickturn.runtime.record import Api, Outcome, Record
from quickturn.server.admission import Admission, LoopRoom
from quickturn.server.limits import MIB


class Door(ExitStack):
    def __init__(self, monkeypatch, **settings):
        super().__init__()
        self.now_s, self.engine = 0.0, self.enter_context(Engine(**settings))
        self.admission = Admission(self.engine, lambda: self.now_s)
        monkeypatch.setattr(self.engine.monitor.scheduler, "depth", 1)

    def costs(self, api, seconds, outcome=Outcome.COMPLETED):
        self.engine.monitor.costs.note(Record(api=api, busy_ms=seconds * 1000, outcome=outcome))

    def flood(self, kind="work", owner="ann", api=Api.CHAT, *, talking=False, most=10_000):
        """The tickets that were given before the first refusal."""
        tickets = []
        with suppress(BusyError):
            while len(tickets) < most:
                tickets.append(self.enter_context(self.admission.admit(kind, owner, api)))
                if talking:
                    self.admission.note_talk(tickets[-1])
        return tickets

    def refusal(self, kind="work", owner="ann", api=Api.CHAT):
        with pytest.raises(BusyError) as refusal:
            self.admission.admit(kind, owner, api)
        return refusal.value


@pytest.fixture
def door(monkeypatch):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Door(monkeypatch, **settings))


def end(tickets):
    for ticket in tickets:
        ticket.__exit__()


@pytest.mark.parametrize(("cost_s", "taken"), [(3, 32), (0.125, 80), (0, 512)])
def test_a_burst_is_as_long_as_the_models_are_quick(door, cost_s, taken):
    (door := door()).costs(Api.CHAT, cost_s)
    assert len(door.flood()) == taken


def test_a_flood_keeps_only_a_short_queue_until_it_ends(door):
    (door := door()).costs(Api.CHAT, 0.5)
    end(door.flood())
    tickets = door.flood()
    assert (len(tickets), door.refusal().retry_after_s) == (4, 2)
    end(tickets)
    door.now_s += 2
    assert len(door.flood(api=Api.TRANSLATION)) == 64


def test_a_long_file_does_not_lock_its_key_out_after_a_flood(door):
    (door := door()).costs(Api.CHAT, 3)
    door.flood(most=1)
    door.now_s += 60
    end(door.flood())
    assert len(door.flood()) == 1


def test_a_flooding_key_locks_no_other_out(door):
    (door := door()).costs(Api.CHAT, 1)
    door.flood()
    assert door.refusal().code == "server_busy"
    assert len(door.flood(owner="bob")) == 16
    assert door.refusal().code == "too_many_requests"


def test_what_costs_the_models_nothing_passes_a_full_queue(door):
    (door := door()).costs(Api.CHAT, 0)
    door.flood(api=Api.SPEECH)
    assert len(door.flood(most=200)) == len(door.flood("read", most=200)) == 200


def test_work_that_was_cut_short_never_lowers_a_cost(door):
    (door := door()).costs(Api.CHAT, 1)
    for _ in range(100):
        door.costs(Api.CHAT, 0, Outcome.CANCELLED)
    assert len(door.flood()) == 32


def test_requests_that_wait_for_their_clients_leave_room(door):
    door = door(max_requests=3)
    for ticket in door.flood():
        ticket.stalled_s = door.now_s
    door.now_s += 2
    assert len(door.flood()) == 3


@pytest.mark.parametrize(("turn_s", "calls"), [(3, 4), (1, 7), (0, 80)])
def test_as_many_calls_are_taken_as_their_turns_leave_time_for(door, turn_s, calls):
    (door := door()).costs(Api.VOICE, turn_s)
    assert len(door.flood("call", talking=True)) == door.admission.load().call_capacity == calls
    assert door.admission.load().ratio == 1
    door.admission.admit("call", "ann", returning=True)


@pytest.mark.parametrize(("lanes", "at_first", "calls"), [(1, 4, 5), (2, 8, 12), (8, 32, 62)])
def test_lanes_that_share_a_queue_take_more_calls_than_their_sum(door, lanes, at_first, calls):
    door = door(threads=2 * lanes, lanes=lanes)
    assert door.admission.load().call_capacity == at_first
    door.costs(Api.VOICE, 1.5)
    assert len(door.flood("call", talking=True)) == calls


def test_a_backlog_is_divided_between_the_lanes(door):
    (door := door(lanes=4)).costs(Api.CHAT, 0.5)
    assert len(door.flood()) == 80


@pytest.mark.parametrize(
    ("calls", "share", "room"), [(100, 0.5, 130), (60, 0.8, 60), (60, 0.9, 50), (2, 1, 24)]
)
def test_the_event_loop_takes_calls_until_its_core_is_nearly_full(calls, share, room):
    loop = LoopRoom(iter([7, 7 + 2 * share]).__next__)
    for now_s in 0, 0.5, 2:
        loop.sample(now_s, lambda: calls)
    assert loop.calls == room


def test_captions_count_for_what_they_cost_over_the_time_between_two_turns(door):
    (door := door()).engine.monitor.costs.note(Record(api=Api.CAPTION, busy_ms=250, audio_in_s=5))
    assert door.admission.load().call_capacity == 10


def test_another_key_has_a_reserve_of_calls(door):
    door = door(max_calls=8)
    assert [len(door.flood("call", key, talking=True)) for key in ("ann", "bob")] == [8, 2]
    codes = [door.refusal("call", key).code for key in ("ann", "bob")]
    assert codes == ["too_many_requests", "server_busy"]


def test_idle_sockets_take_no_room_and_hold_up_no_drain(door):
    door = door(key_calls=20)
    assert len(door.flood("call")) == 8
    assert not door.admission.is_idle
    door.now_s += 3
    assert door.admission.is_idle
    assert len(door.flood("call")) == 8
    door.now_s += 3
    assert len(door.flood("call")) == 4


def test_one_keys_silent_sockets_keep_no_other_key_out(door):
    assert len((door := door()).flood("call")) == 8
    assert len(door.flood("call", "bob", talking=True)) == 4


def test_a_keys_rate_is_its_own_and_spares_its_other_requests(door):
    door = door(key_requests_per_s=0.5)
    assert len(door.flood()) == 5
    assert (door.refusal().code, door.refusal().retry_after_s) == ("too_many_requests", 2)
    assert len(door.flood(owner="bob")) == len(door.flood("write")) == 5
    door.now_s += 4
    assert len(door.flood()) == 2


def test_a_keys_bodies_share_one_limit(door):
    *fitting, last = (door := door()).flood(most=6)
    for ticket in fitting:
        door.admission.hold_body(ticket, 100 * MIB)
    with pytest.raises(BusyError, match="512 MiB"):
        door.admission.hold_body(last, 100 * MIB)
