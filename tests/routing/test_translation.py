import json
import re

import pytest
from typer.testing import CliRunner

from quickturn.cli.commands import app
from quickturn.models.translator import SearchOptions, SourceSentence
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Urgency
from tests.pictures import notice
from tests.routing.faulty import translated
from tests.serving import running
from tests.support import until
from tests.translating import T5

TEXT = "The parcel is here. It costs 49 dollars."
COSTS = "Das kostet uns 49 Dollar."
FROM_FAR = f"Das Päckchen ist jetzt hier. {COSTS}"
ORDER = {"q": TEXT, "source": "en", "target": "de"}


def german(engine, text=TEXT, **options):
    return engine.translate(text, to="de", source="en", **options)


def events(response):
    for line in response.iter_lines():
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line.startswith("data: ") and name != "fact":
            yield name, json.loads(line.removeprefix("data: "))


@pytest.mark.parametrize("api", ["openai", "libretranslate", "deepl"])
def test_each_kind_of_remote_is_recognised_and_translates(edge, far, api):
    far.api, engine = api, edge(remote_api_key="k")
    done = german(engine)
    assert (done.text, done.served_by) == (FROM_FAR, "far")
    assert engine.routing.remotes[0].endpoint.api == api
    scheme = "DeepL-Auth-Key" if api == "deepl" else "Bearer"
    assert far.headers[0]["authorization"] == f"{scheme} k"
    sent = len(far.bodies)
    assert (german(engine), len(far.bodies)) == (done, sent)  # from the cache


def test_a_second_quickturn_translates_for_both_apis(serve, translating, stack):
    core = stack.enter_context(running(translating))
    http = serve(remote=[{"url": core, "name": "core"}])
    once = {"Idempotency-Key": "a"}
    replies = [http.post("/translate", json=ORDER, headers=once) for _ in range(2)]
    replies.append(http.post("/v2/translate", json={"text": [TEXT], "target_lang": "DE"}))
    assert [reply.headers["x-quickturn-served-by"] for reply in replies] == ["core"] * 3
    assert replies[0].json()["translatedText"] == german(translating).text


def test_the_draft_is_out_before_the_remote_answers_and_is_then_corrected(serve, far):
    http, far.fault, seen = serve(), "hang", []
    with http.stream("POST", "/translate/stream", json=ORDER) as response:
        for name, data in events(response):
            seen.append((name, data))
            if name == "draft":
                far.go.set()
    assert [name for name, _ in seen] == ["part", "part", "draft", "correction", "done"]
    first, second, draft, correction, done = (data for _, data in seen)
    assert (draft["translatedText"], draft["served_by"]) == (
        first["text"] + second["text"],
        "local",
    )
    assert (correction["translatedText"], correction["served_by"]) == (FROM_FAR, "far")
    assert done == correction


def test_a_draft_stands_if_the_remote_fails_and_a_client_that_leaves_cancels_it(serve, far):
    http, far.fault = serve(), (500, "Broken")
    *_, draft, done = events(http.post("/translate/stream", json=ORDER))
    assert (draft[0], done[0], draft[1]) == ("draft", "done", done[1])
    far.fault, far.bodies = "hang", []
    with http.stream("POST", "/translate/stream", json=ORDER):
        until(lambda: far.asked)
    assert far.dropped.wait(20)


def test_private_texts_and_files_stay_here(serve, far):
    http, header = serve(), {"X-Quickturn-Private": "true"}
    assert "draft" not in dict(
        events(http.post("/translate/stream", json=ORDER | {"private": True}))
    )
    reply = http.post("/v2/translate", json={"text": [TEXT], "target_lang": "DE"}, headers=header)
    assert reply.headers["x-quickturn-served-by"] == "local"
    upload = {"data": {"source": "en", "target": "de"}, "files": {"file": ("a.txt", TEXT)}}
    http.post("/translate_file", **upload, headers=header).raise_for_status()
    assert not far.bodies
    link = http.post("/translate_file", **upload).json()["translatedFileUrl"]
    assert (file := http.get(link)).text == FROM_FAR
    assert file.headers["x-quickturn-served-by"] == "far"


def test_files_and_images_say_who_translated_them(edge, tmp_path):
    engine, order = edge(), {"to": "de", "source": "en"}
    (text := tmp_path / "a.txt").write_text(TEXT)
    notice().save(image := tmp_path / "a.png")
    assert engine.translate_file(text, **order).served_by == "far"
    assert (
        engine.translate_file(text, tmp_path / "b.txt", private=True, **order).served_by == "local"
    )
    assert engine.translate_file(image, **order).served_by == "far"
    job = engine.jobs.wait(engine.jobs.submit(image, **order).id)
    assert engine.jobs.served_by(job.id) == "far"


def test_a_remote_is_checked_like_a_local_model(edge, far):
    engine = edge()
    engine.translation.memory.remember("en", "de", "The parcel is here.", "Das Paket ist da.")
    assert german(engine).text == f"Das Paket ist da. {COSTS}"
    marked = german(engine, "See <b>this</b> at https://example.com/a now.", format="html")
    assert "<b>" in marked.text and "https://example.com/a" in marked.text
    assert marked.served_by == "far" and "example.com" not in json.dumps(far.bodies)

    far.translate = lambda text: re.sub("77|701", "viel", translated(text))
    mixed = german(engine, "We are open today. The fee is 77 dollars.")
    assert ("77" in mixed.text, mixed.served_by) == (True, "far+local")


def test_masking_covers_what_protection_would_show(edge, far):
    done = german(edge(mask_remote=True), "Please call 06 12 34 56 78 before noon.")
    assert (
        done.served_by == "far"
        and "06 12 34 56 78" in done.text
        and "34 56" not in json.dumps(far.bodies)
    )


async def test_rules_route_by_pair_and_confidence(edge, far, translating):
    easy, odd = "The house is small.", "Yo bruv that whip is proper peng innit."
    model, scored = await translating.models.translator("en", "de"), SearchOptions(score=True)
    sure, unsure = await model.translate(
        [SourceSentence(easy), SourceSentence(odd)], Urgency.REQUEST, scored
    )
    assert 0 < unsure.confidence < sure.confidence <= 1
    rules = [
        {"pairs": "*-fr", "policy": "remote"},
        {"confidence_below": (sure.confidence + unsure.confidence) / 2, "policy": "remote_first"},
    ]
    engine = edge(translation_policy="local", rules=rules)
    assert engine.translate("Thank you very much.", to="fr", source="en").served_by == "far"
    assert german(engine, easy).served_by == "local"
    assert german(engine, odd).served_by == "far"


def test_markup_does_not_hide_a_text_from_the_rules(edge, far):
    engine = edge(rules=[{"personal": True, "policy": "local"}])
    for page in ("<p>Call +44&nbsp;20&nbsp;7946&nbsp;0958 now.</p>", "Call <b>555</b> 0123 now."):
        assert german(engine, page, format="html").served_by == "local"
    assert german(engine, "Call **555** 0123 now.").served_by == "local"
    assert not far.bodies


def test_a_pair_that_only_the_remote_has(edge, far):
    far.api = "deepl"
    engine = edge(remote={"url": far.url, "pairs": ["en-zh"]}, record_remote=True)
    far.translate = lambda _: "这个软件很好，我们都很喜欢。"
    done = engine.translate("This software is good.", to="zh-TW", source="en")
    assert done.text.startswith("這個") and far.bodies[0]["target_lang"] == "ZH-HANS"
    assert ("en", "zh-Hant") in engine.translation.pairs()
    for options in ({"to": "ja"}, {"to": "zh", "private": True}):
        with pytest.raises(InputError, match="There is no model"):
            engine.translate("Hello there.", source="en", **options)
    engine.routing.recorder.close()
    [path] = (engine.settings.home / "recordings").glob("translation-*.jsonl")
    line = json.loads(path.read_text())
    assert (line["source"], line["target"], line["messages"][1]["content"]) == (
        "en",
        "zh",
        done.text,
    )


def test_many_sentences_share_requests_and_one_message_fails_once(edge, far):
    far.api, engine = "libretranslate", edge()
    lines = [f"Parcel number {number} is here." for number in range(120)]
    assert [done.text for done in german(engine, lines)] == [*map(translated, lines)]
    assert len(far.bodies) < len(lines) and max(len(body["q"]) for body in far.bodies) <= 50
    far.fault = 500, "Broken"
    assert german(engine, "Yes. No. Hello. Good. Thanks. Please.").served_by == "local"
    assert engine.routing.remotes[0].breakers["translation"].state == "up"


def test_the_command_says_who_served_it(far):
    command = ["translate", TEXT, "--from", "en", "--to", "de", "--translator", T5]
    patient = {"QUICKTURN_REMOTE_BUDGET_MS": "60000"}
    result = CliRunner().invoke(app, [*command, "--remote", far.url], env=patient)
    assert result.stdout == f"{FROM_FAR}\n"
    assert f"Served by {far.host}." in result.stderr
