import pytest

from quickturn.lab.distill.evaluation import Answer, Answers, ComparedModel, ask, judge
from quickturn.lab.distill.examples import Example
from quickturn.models.chat import Message
from quickturn.runtime.settings import Settings


def model(right, wait_ms=10.0):
    """It gets the first `right` of 100 answers right."""
    return Answers("", [Answer("yes" if n < right else "no", wait_ms) for n in range(100)])


@pytest.mark.parametrize(
    ("teacher", "untuned", "tuned", "closed", "failure"),
    [
        (model(100, None), model(20), model(60), 0.5, None),
        (model(100), model(20), model(59), 0.4875, "less than 50% of the gap"),
        (model(92), model(90), model(92), 1, "not clearly better"),
        (model(80, 5), model(20), model(65), 0.75, "worse and slower"),
        (model(80, 5), model(20), model(95), 1.25, None),
        (model(10), model(20), model(60), None, None),
    ],
)
def test_a_model_passes_only_on_evidence(teacher, untuned, tuned, closed, failure):
    verdict = judge(["yes"] * 100, teacher, untuned, tuned)
    assert verdict.gap_closed == pytest.approx(closed)
    assert [failure in cause for cause in verdict.failures] == ([True] if failure else [])


def test_a_teacher_gets_no_other_servers_key_and_its_label_holds_no_secret():
    own, remote = "http://127.0.0.1:1/v1", {"url": "http://127.0.0.1:2/v1", "name": "core"}
    settings = Settings(llm=own, llm_api_key="own", remote=[remote], remote_api_key="core's")

    def teacher(name):
        found = ComparedModel.teacher(name, "big", settings)
        key = found.settings.remote_api_key
        return found.label, key and key.get_secret_value()

    assert teacher("http://127.0.0.1:3/v1?key=secret") == ("big at 127.0.0.1:3", None)
    assert teacher(own) == ("big at 127.0.0.1:1", "own")
    assert teacher("core") == teacher(remote["url"]) == ("big at core", "core's")


def test_a_remote_teacher_is_asked_and_timed(server):
    example, answers = Example((Message("user", "Hello"),), "Hi"), []
    ask(ComparedModel.teacher(server, None, Settings()), None, example, [example], answers.append)
    (answer,) = answers
    assert answer.text and 0 < answer.wait_ms <= answer.total_ms
