import json

import numpy as np
import pytest
from typer.testing import CliRunner

from quickturn.cli.commands import app
from quickturn.lab.experiments import compare
from quickturn.models.chat_translator import ChatTranslator
from quickturn.routing.experiments import assignment
from quickturn.routing.experiments.experiment import Arm, Design, Experiment, ExperimentStore, offer
from quickturn.runtime.errors import InputError, StoreError
from quickturn.runtime.settings import Settings
from tests.harness.experiment_traffic import canary_run, split_rows
from tests.support import MODELS, until

CHAT = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
ORDER = {"q": "The house is small.", "source": "en", "target": "de"}


@pytest.fixture(autouse=True)
def _no_delay(monkeypatch):
    monkeypatch.setattr(assignment, "POLL_S", 0)


def test_users_are_split_and_stay_put_and_the_results_outlast_the_server(serve, far, tmp_path):
    http = serve(translation_policy="local")
    design = {"task": "translation", "treatment": {"remote": "far"}}
    assert http.put("/experiments/far", json=design).json()["share"] == 0.5

    def arm(user, **headers):
        reply = http.post("/translate", json=ORDER, headers={"X-Quickturn-User": user} | headers)
        return reply.headers.get("x-quickturn-arm"), reply.headers["x-quickturn-served-by"]

    arms = [arm(f"user {number}") for number in range(40)]
    assert set(arms) == {("control", "local"), ("treatment", "far")}
    assert [arm(f"user {n}", **{"X-Stainless-Retry-Count": "1"}) for n in range(40)] == arms
    [found] = http.get("/experiments").json()["experiments"]
    treated, count = found["arms"]["treatment"], arms.count(("treatment", "far"))
    assert (treated["users"], treated["requests"]) == (count, 2 * count)
    assert (treated["served_remotely"], found["arms"]["control"]["served_remotely"]) == (1, 0)
    assert treated["retries"]["low"] < treated["retries"]["value"] == 0.5
    assert treated["completion"]["value"] == 1 and found["verdicts"]["errors"] == "undecided"

    assert http.put("/experiments/other", json=design).status_code == 400
    http.post("/experiments/far/promote").raise_for_status()
    assert {arm(f"user {number}") for number in range(10)} == {(None, "far")}
    assert arm("ann", **{"X-Quickturn-Private": "1"}) == (None, "local")

    def run(*words):
        result = CliRunner().invoke(
            app, ["experiments", *words], env={"QUICKTURN_HOME": str(tmp_path)}
        )
        return result.stdout

    assert "Stopped" in run("stop", "far") and arm("ann") == (None, "local")
    assert json.loads(run("list", "--json"))["experiments"][0]["arms"] == found["arms"]
    assert f"treatment (remote=far): {2 * count} requests" in run("list")
    assert "10% of the users" in run("start", "cold", "--treatment", "temperature=0", "--canary")
    assert http.delete("/experiments/far").status_code == 204
    assert http.get("/experiments/far").status_code == 404


def test_a_slow_canary_rolls_back_by_itself(serve, far):
    http, far.fault = serve(chat_policy="local"), "slow"
    slow = {"treatment": {"remote": "far"}, "canary": True, "share": 1}
    http.put("/experiments/slow", json=slow | {"objectives": ["p95 first token under 25 ms"]})
    asked = {"json": CHAT | {"stream": True}}
    until(lambda: "x-quickturn-arm" not in http.post("/v1/chat/completions", **asked).headers)
    found = until(lambda: (each := http.get("/experiments/slow").json())["reason"] and each)
    assert (found["state"], found["arms"]["treatment"]["requests"] < 100) == ("rolled_back", True)
    assert "p95 first token under 25 ms" in found["reason"]


def test_only_an_admin_changes_experiments_and_only_among_what_is_listed(serve, far, tmp_path):
    http, admin = serve(api_keys="ann", admin_keys="root"), {"Authorization": "Bearer root"}
    http.headers["Authorization"] = "Bearer ann"
    assert http.put("/experiments/a", json={"treatment": {}}).status_code == 403
    assert http.post("/experiments/a/stop").status_code == 403
    (outside := tmp_path / "outside.gguf").write_bytes(b"GGUF")
    names = far.url, str(outside), "../outside", "some/repository"
    for arm in (
        *({field: name} for field in ("model", "remote") for name in names),
        {"url": far.url},
        {"remote": "elsewhere"},
    ):
        reply = http.put("/experiments/a", json={"treatment": arm}, headers=admin)
        assert (reply.status_code, far.url in reply.text) == (400, False)
    assert http.put("/experiments/A B", json={"treatment": {}}, headers=admin).status_code == 400
    assert http.get("/experiments").json() == {"experiments": []}


@pytest.mark.slow
def test_a_model_file_is_tried_as_a_canary_and_is_let_go(edge, monkeypatch):
    engine = edge(remote=())
    model = engine.models.store.path(MODELS["llm"])
    name = offer(engine.settings, model, "tuned", pair=("en", "de"), share=1).treatment.model

    asked, real = set(), ChatTranslator.translate
    monkeypatch.setattr(
        ChatTranslator,
        "translate",
        lambda m, s, *rest: asked.add((m.id, s[0].text)) or real(m, s, *rest),
    )

    def is_used(**options):
        asked.clear()
        engine.translate("Good morning.", to="de", source="en", cache=False, **options)
        return (f"{name}.gguf", "Good morning.") in asked

    until(lambda: is_used(user="ann"))
    assert not is_used()  # without a user, a program is in no experiment
    ExperimentStore(engine.settings).end("tuned", "promoted")
    assert is_used()
    ExperimentStore(engine.settings).remove("tuned")
    assert not is_used(user="ann")
    assert not any(name in each.id for each in engine.models.in_use())


def test_a_model_that_does_not_load_costs_no_request(edge, tmp_path):
    engine = edge()
    (broken := tmp_path / "broken.gguf").write_bytes(b"GGUF" + bytes(100))
    offer(engine.settings, broken, "broken", share=1)
    book = ExperimentStore(engine.settings)
    until(lambda: "".join(engine.chat("Hi", user="ann")) and book.find("broken").reason)
    assert book.find("broken").reason.startswith("A model did not load")
    book.path.write_text("{")
    assert "".join(engine.chat("Hi", user="ann"))
    with pytest.raises(StoreError, match=r"Cannot read .*experiments\.json"):
        book.read()


def test_starting_again_keeps_the_rollback_and_never_demotes(tmp_path):
    book, arms = ExperimentStore(Settings(home=tmp_path)), {"treatment": Arm(temperature=0)}
    first = book.start("a", Design(**arms, objectives=("errors under 2%",)))
    assert (first.canary, first.share) == (True, 0.1)
    assert book.start("a", Design(**arms, share=0.5)) == first.model_copy(update={"share": 0.5})
    book.end("a", "promoted")
    with pytest.raises(InputError, match="is promoted"):
        book.start("a", Design(**arms))
    assert book.find("a").state == "promoted"


def test_a_larger_share_moves_nobody_back():
    small = Experiment(name="a", treatment=Arm(), share=0.1, number=1)
    large = small.model_copy(update={"share": 0.5})
    arms = [(small.arm_of(user), large.arm_of(user)) for user in range(2000)]
    assert (1, 0) not in arms and 150 < arms.count((1, 1)) < 250 and 900 < arms.count((0, 0)) < 1100


def test_canaries_are_rolled_back_when_slow_and_seldom_otherwise():
    random = np.random.default_rng(0)
    assert all(canary_run(random, 100, share=0.5, slowdown=10) for _ in range(20))
    assert canary_run(random, 2100, share=0.5, slowdown=10, from_request=2000) > 2000
    for load in (1, 10):  # at 10, both arms break the objective
        assert sum(bool(canary_run(random, 300, share=0.1, load=load)) for _ in range(40)) <= 2


def test_a_split_finds_a_difference_and_does_not_invent_one():
    random = np.random.default_rng(0)
    found = compare(split_rows(random, users=200, slowdown=2))
    assert (found["verdicts"]["p50_ms"], found["verdicts"]["errors"]) == ("worse", "undecided")
    equal = [compare(split_rows(random, users=60))["verdicts"] for _ in range(40)]
    assert sum(set(verdicts.values()) != {"undecided"} for verdicts in equal) <= 1
    assert compare(split_rows(random, users=0))["arms"]["control"]["p50_ms"] is None
