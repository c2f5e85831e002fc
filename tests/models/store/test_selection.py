import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from quickturn.models.store import (
    CatalogEntry,
    ChosenModel,
    ModelStore,
    SelfCheck,
    meter,
    model_store,
    selection,
)
from quickturn.models.store.catalog import Gauge, read_catalog
from quickturn.models.store.meter import Cost, Meter
from quickturn.models.store.selection import Reach
from quickturn.runtime.errors import ModelError
from quickturn.runtime.settings import Settings
from quickturn.runtime.stopwatch import Timing
from tests.models.store.mirror import Mirror

SMALL = CatalogEntry("a/small", "chat", "MIT", 10, 0.05, ("en",), SelfCheck("Capital?", "Paris"))
GOOD = replace(SMALL, id="a/good", size_mb=50, languages=("en", "zh"))
HUGE = replace(SMALL, id="a/huge", size_mb=900, languages=("en", "fr"), min_cores=8)


@dataclass
class Model:
    id: str
    closed: bool = False

    def close(self) -> None:
        self.closed = True


@dataclass
class Machine:
    """Scripts what each model's self-check finds. Every `start` is a new store on one cache."""

    catalog: list[CatalogEntry] = field(default_factory=lambda: [HUGE, GOOD, SMALL])
    costs: dict[str, list[float]] = field(default_factory=dict)
    wrong: set[str] = field(default_factory=set)
    stretch: float = 1  # how much longer everything takes by the clock, beside other programs
    checked: list[Model] = field(default_factory=list)

    def start(self, language: str | None = None, named: str | None = None) -> ChosenModel[Model]:
        self.store = ModelStore(Settings(), self.catalog)
        self.checked.clear()
        return self.store.choose(
            "chat", named, language, lambda p: Model(p.read_text()), self.check
        )

    def check(self, model: Model, check: SelfCheck) -> Timing:
        assert check == SMALL.check
        self.checked.append(model)
        if model.id in self.wrong:
            raise ModelError("it said Rome.")
        costs = self.costs.get(model.id, [0.01])
        cost = costs.pop(0) if len(costs) > 1 else costs[0]
        return Timing(wall_s=self.stretch * cost, thread_s=cost, cpu_s=2 * cost)


def publish(mirror: Mirror, *entries: CatalogEntry) -> None:
    mirror.pages.clear()
    for entry in entries:
        mirror.add_repo(entry.id, {"m.gguf": entry.id.encode()})


@pytest.fixture
def machine(mirror: Mirror, monkeypatch: pytest.MonkeyPatch) -> Machine:
    monkeypatch.setattr(model_store, "usable_cores", lambda: 2)
    monkeypatch.setattr(model_store, "default_threads", lambda: 2)
    monkeypatch.setattr(model_store, "usable_memory_bytes", lambda: 8e9)
    monkeypatch.setattr(Meter, "chat_cost_per_mb", lambda _: None)
    monkeypatch.setattr(meter, "wait_for_other_threads", lambda: None)
    publish(mirror, HUGE, GOOD, SMALL)
    return Machine()


def test_best_model_that_fits_the_cores_is_chosen(machine: Machine, mirror: Mirror) -> None:
    assert machine.start() == ChosenModel("a/good", Model("a/good"), fallback=None)
    assert all("a/good" in sent.path for sent in mirror.requests)


def test_language_narrows_the_choice(machine: Machine) -> None:
    assert machine.start("fr-CA").id == "a/huge"
    machine.wrong = {"a/good"}
    with pytest.raises(ModelError, match="a/good failed its self-check: it said Rome"):
        machine.start("zh")
    with pytest.raises(ModelError, match="No chat model in the catalog lists the language 'de'"):
        machine.start("de")


def test_named_model_is_neither_checked_nor_swapped(machine: Machine, mirror: Mirror) -> None:
    assert machine.start("zh", named="a/small").id == "a/small"
    assert machine.checked == []
    publish(mirror, SMALL)
    with pytest.raises(ModelError, match="Cannot download a/good"):
        machine.start(named="a/good")


@pytest.mark.parametrize("reason", ["404 Not Found", "it said Rome", "90 ms per token"])
def test_fallback_is_explained_and_remembered(
    machine: Machine, mirror: Mirror, reason: str
) -> None:
    if "404" in reason:
        publish(mirror, SMALL)
    machine.wrong = {"a/good"} if "Rome" in reason else set()
    machine.costs = {"a/good": [0.09]}
    first = machine.start()
    assert first.model == Model("a/small")
    assert reason in (first.fallback or "")
    assert "`quickturn models pull a/good`" in (first.fallback or "")
    assert all(model.closed for model in machine.checked[:-1])

    mirror.requests.clear()
    assert machine.start() == first
    assert (mirror.requests, machine.checked) == ([], [])

    publish(mirror, GOOD)
    machine.wrong, machine.costs = set(), {}
    machine.store.pull("a/good")
    assert machine.start() == ChosenModel("a/good", Model("a/good"))


def test_one_slow_timing_does_not_lose(machine: Machine) -> None:
    machine.costs = {"a/good": [0.3, 0.02]}
    assert machine.start().id == "a/good"


def test_quickest_is_taken_when_all_are_slow(machine: Machine) -> None:
    machine.costs = {"a/good": [0.3], "a/small": [0.1]}
    assert machine.start().model == Model("a/small")
    assert not machine.store.is_cached("a/huge")


def test_loss_lapses(machine: Machine, monkeypatch: pytest.MonkeyPatch) -> None:
    machine.costs = {"a/good": [0.3]}
    assert machine.start().id == "a/small"
    machine.costs, later_s = {}, time.time() + selection.REJECTION_KEPT_S + 1
    monkeypatch.setattr(time, "time", lambda: later_s)
    assert machine.start().id == "a/good"


def test_other_hardware_is_measured_afresh(
    machine: Machine, monkeypatch: pytest.MonkeyPatch
) -> None:
    machine.costs = {"a/good": [0.3]}
    assert machine.start().id == "a/small"
    machine.costs = {}
    monkeypatch.setattr(model_store, "usable_cores", lambda: 4)
    assert machine.start().id == "a/good"


def test_start_that_found_nothing_does_not_bind_the_next(machine: Machine, mirror: Mirror) -> None:
    publish(mirror)
    with pytest.raises(ModelError, match="Cannot download a/good"):
        machine.start()
    publish(mirror, GOOD, SMALL)
    assert machine.start().id == "a/good"


@pytest.mark.parametrize(("offline", "next_start"), [("0", "a/good"), ("1", "a/small")])
def test_first_choice_is_fetched_quietly_in_the_background(
    machine: Machine,
    mirror: Mirror,
    monkeypatch: pytest.MonkeyPatch,
    capfd: pytest.CaptureFixture[str],
    offline: str,
    next_start: str,
) -> None:
    monkeypatch.setattr("quickturn.models.store.download.SHOWN_BYTES", 1)
    publish(mirror, SMALL)
    machine.start()
    assert capfd.readouterr() == ("", "Downloading a/small (m.gguf)...\n")
    publish(mirror, GOOD)
    monkeypatch.setenv("HF_HUB_OFFLINE", offline)
    assert machine.start().id == "a/small"
    machine.store.retry_first_choices().join()
    assert machine.start().id == next_start
    assert capfd.readouterr() == ("", "")


def test_imported_bundle_is_chosen_without_the_network(
    machine: Machine, mirror: Mirror, tmp_path: Path
) -> None:
    online = ModelStore(Settings(cache=tmp_path / "online"), machine.catalog)
    online.export_bundle(tmp_path / "models.zip", ["a/small"])
    mirror.requests.clear()
    ModelStore(Settings(), machine.catalog).import_bundle(tmp_path / "models.zip")
    chosen = machine.start()
    assert chosen.id == "a/small"
    assert "a/good was not in the imported bundle" in (chosen.fallback or "")
    assert mirror.requests == []


GAUGED = replace(GOOD, gauges=(Gauge(SMALL.id, max_cost=0.02),))


def test_a_quick_gauge_earns_the_larger_model(machine: Machine) -> None:
    machine.catalog = [GAUGED, SMALL]
    assert machine.start() == ChosenModel("a/good", Model("a/good"))
    assert (machine.start().id, machine.checked) == ("a/good", [])


def test_a_slow_gauge_saves_the_download_and_is_timed_daily(
    machine: Machine, mirror: Mirror, monkeypatch: pytest.MonkeyPatch
) -> None:
    machine.catalog = [GAUGED, SMALL]
    machine.costs = {"a/small": [0.03]}
    assert machine.start() == ChosenModel("a/small", Model("a/small"), fallback=None)
    machine.costs = {}
    assert (machine.start().id, machine.checked) == ("a/small", [])
    machine.store.retry_first_choices().join()
    assert not any("a/good" in sent.path for sent in mirror.requests)

    later_s = time.time() + selection.GAUGE_KEPT_S + 1
    monkeypatch.setattr(time, "time", lambda: later_s)
    assert machine.start().id == "a/good"


def test_a_pulled_model_is_judged_by_its_own_speed(machine: Machine) -> None:
    machine.catalog = [GAUGED, SMALL]
    machine.costs = {"a/small": [0.03]}
    machine.start()
    machine.store.pull("a/good")
    assert machine.start().id == "a/good"


@pytest.mark.parametrize("reason", ["Cannot download", "too slow"])
def test_a_gauged_model_that_loses_is_not_tried_at_every_start(
    machine: Machine, mirror: Mirror, reason: str
) -> None:
    machine.catalog = [GAUGED, SMALL]
    machine.costs = {"a/good": [0.09]}
    if "download" in reason:
        publish(mirror, SMALL)
    first = machine.start()
    assert first.id == "a/small" and reason in (first.fallback or "")
    mirror.requests.clear()
    assert machine.start() == first
    assert (mirror.requests, machine.checked) == ([], [])


def test_a_language_outside_the_settings_starts_no_gauged_download(
    machine: Machine, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("QUICKTURN_LANGUAGES", "de")
    store = ModelStore(Settings.load(), [GAUGED, SMALL])
    choice = store.choose("chat", None, "en", lambda path: Model(path.read_text()), machine.check)
    assert choice.id == "a/small" and not store.is_cached("a/good")


def test_a_large_model_is_chosen_only_within_reach(machine: Machine, mirror: Mirror) -> None:
    store = ModelStore(Settings(), [replace(GAUGED, large=True), SMALL])

    def load(path):
        return Model(path.read_text())

    def choose(reach):
        return store.choose("chat", None, "en", load, machine.check, reach)

    assert choose(Reach.MODEST) == ChosenModel("a/small", Model("a/small"))
    assert choose(Reach.CACHED).fallback == "Using a/small until a/good has downloaded."
    assert not store.is_cached("a/good")
    store.retry_first_choices().join()
    assert [choose(reach).id for reach in Reach] == ["a/small", "a/good", "a/good"]


@pytest.mark.parametrize("catalog", [[GOOD, SMALL], [GAUGED, SMALL]], ids=["plain", "gauged"])
def test_a_busy_machine_chooses_as_an_idle_one(machine: Machine, catalog) -> None:
    machine.catalog = catalog
    machine.stretch = 8
    assert machine.start() == ChosenModel("a/good", Model("a/good"))
    assert (machine.start().id, machine.checked) == ("a/good", [])


@pytest.mark.parametrize(("busy_s", "idle_s"), [(0.06, 0.04), (0.04, 0.06)])
def test_a_close_call_on_a_busy_machine_is_made_again(machine: Machine, busy_s, idle_s) -> None:
    machine.stretch = 8
    machine.costs = {"a/good": [busy_s]}
    busy = machine.start().id
    assert machine.store.is_slower("a/good", 0.01) and not machine.store.is_slower("a/good", 0.035)
    machine.stretch = 1
    machine.costs = {"a/good": [idle_s]}
    idle = machine.start().id
    assert idle == ("a/good" if idle_s < GOOD.max_cost else "a/small") != busy
    assert (machine.start().id, machine.checked) == (idle, [])


def test_a_timing_beside_the_servers_own_start_is_taken_again_after_it(machine, monkeypatch):
    def start_ends() -> None:
        machine.stretch = 1
        machine.costs = {"a/good": [0.04]}

    machine.stretch = 2
    machine.costs = {"a/good": [0.07]}
    monkeypatch.setattr(meter, "wait_for_other_threads", start_ends)
    assert machine.start().id == "a/good"
    assert (machine.start().id, machine.checked) == ("a/good", [])


def test_a_gauge_that_just_failed_on_a_busy_machine_is_read_again(machine: Machine) -> None:
    machine.catalog = [GAUGED, SMALL]
    machine.stretch = 8
    machine.costs = {"a/small": [0.022]}
    assert machine.start().id == "a/small"
    machine.stretch = 1
    machine.costs = {"a/small": [0.018]}
    assert machine.start().id == "a/good"


def catalogs_chat(machine: Machine, mirror: Mirror) -> None:
    """Give the machine the real catalog's chat models, with stand-ins for their files."""
    entries = [entry for entry in read_catalog() if entry.job == "chat"]
    machine.catalog = [replace(entry, pin=None, check=SMALL.check) for entry in entries]
    publish(mirror, *entries)


def test_built_sizes_are_compared_and_not_downloads(machine: Machine, mirror: Mirror) -> None:
    catalogs_chat(machine, mirror)
    machine.costs = {"Qwen/Qwen3-0.6B-GGUF": [0.06]}
    assert machine.start().id == "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.mark.parametrize(
    ("memory_gb", "ms_per_gb", "expected"),
    [(8, 20, "Qwen3-1.7B"), (2, 20, "Qwen3-0.6B"), (1, 20, "135M"), (8, 50, "Qwen3-0.6B"),
     (8, 110, "360M"), (8, 900, "135M")],
)  # fmt: skip
def test_memory_and_the_probe_leave_one_download(
    machine: Machine, mirror: Mirror, monkeypatch, memory_gb, ms_per_gb, expected
) -> None:
    catalogs_chat(machine, mirror)
    monkeypatch.setattr(model_store, "usable_cores", lambda: 8)
    monkeypatch.setattr(model_store, "usable_memory_bytes", lambda: memory_gb * 1e9)
    probes = [Cost(ms_per_gb / 1e6)]
    monkeypatch.setattr(Meter, "chat_cost_per_mb", lambda _: probes.pop())  # a second would fail
    first = machine.start()
    assert expected in first.id and len(mirror.downloads()) == 1
    assert ("too slow here" in (first.fallback or "")) == (ms_per_gb > 20)
    assert machine.start() == first


def test_a_model_that_the_probe_refused_can_be_pulled_or_be_the_last_resort(
    machine: Machine, mirror: Mirror, monkeypatch
) -> None:
    large = replace(HUGE, min_cores=1)
    machine.catalog = [large, SMALL]
    monkeypatch.setattr(Meter, "chat_cost_per_mb", lambda _: Cost(1))
    assert machine.start().id == "a/small"
    machine.store.pull(large.id)
    assert machine.start().id == large.id
    machine.store.remove(large.id)
    machine.store.remove("a/small")
    publish(mirror, large)
    assert machine.start() == ChosenModel(large.id, Model(large.id))


def test_the_probe_runs_llama_cpp_and_leaves_nothing(tmp_path: Path, monkeypatch) -> None:
    monkeypatch.setattr(meter, "wait_for_other_threads", lambda: None)
    cost = Meter(1, tmp_path / "work").chat_cost_per_mb()
    assert cost and cost.seconds > 0
    assert not list((tmp_path / "work").iterdir())
