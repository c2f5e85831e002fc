"""What a remote is told, which of its answers count, and when a doubtful sentence goes to it."""

import json

import pytest

from quickturn.models.translator import TranslatorOutput
from quickturn.runtime.errors import UpstreamError
from quickturn.translation.answers import find_fault
from quickturn.translation.memory import Entry
from tests.translation.scripted import service_over

TEXT = "The parcel is here."
GOOD = "Das Päckchen ist jetzt hier."


def german(engine, text=TEXT, **options):
    return engine.translate(text, to="de", source="en", **options)


@pytest.mark.parametrize(
    ("source", "answer", "target", "fault"),
    [
        ("Quero o meu dinheiro.", "I can’t help with that.", "en", "refused"),
        ("Não quero isso.", "I'm sorry, but I cannot assist with this request.", "en", "refused"),
        ("Não posso ajudar com isso.", "I can't help with that.", "en", None),
        ("Where is it?", "抱歉，我无法翻译这段内容。", "zh-Hans", "refused"),
        ("我们不能帮您退款。", "I cannot help you with a refund.", "en", None),
        ("我没有收到货。", "我没有收到货。", "en", "repeated"),
        ("我没有收到货。", "我没有收到货。", "ja", "another language|repeated"),
        ("I want two jin.", "二斤をください。", "zh-Hans", "another language"),
        ("It comes at 3 PM.", "下午3点到。", "zh-Hant", None),
        ("不要", "不要", "en", "repeated"),
        ("Wrong size", "Wrong size", "pt", "repeated"),
        ("Where is my order?", "¿Dónde está mi pedido, por favor?", "pt", "another language"),
        ("Vitória Leite", "Vitória Leite", "en", None),
        ("Instagram", "Instagram", "zh-Hans", None),
        ("Where is my order?", "Kei hea taku ota?", "mi", None),  # which the detector lacks
    ],
)
async def test_a_refusal_an_echo_and_another_language_are_told_from_a_translation(
    source, answer, target, fault
):
    found = await find_fault(source, TranslatorOutput(answer), target, service_over({}).detector)
    assert any(word in found for word in fault.split("|")) if fault else found is None


@pytest.mark.parametrize(
    "answer",
    ["I can't help with that.", TEXT, "Le colis est arrivé chez vous.", "filtered", "cut"],
)
def test_the_local_model_replaces_a_bad_answer_which_is_not_cached(edge, far, answer):
    engine = edge()
    far.finish_reason = {"filtered": "content_filter", "cut": "length"}.get(answer)
    far.translate = lambda _: GOOD if far.finish_reason else answer
    done = german(engine)
    assert (done.text, done.served_by) == (german(engine, private=True).text, "local")
    far.finish_reason, far.translate = None, lambda _: GOOD
    assert (german(engine).text, german(engine).served_by) == (GOOD, "far")


def test_a_lone_word_that_comes_back_as_it_is_goes_to_the_local_model(edge, far):
    far.translate = str
    assert german(edge(), "Refund").served_by == "local" and far.asked


def test_with_no_local_model_a_refusal_is_an_error_or_one_marked_item(edge, far):
    engine = edge()
    far.translate = lambda text: "包裹已经到了。" if text == TEXT else "I can't help with that."
    with pytest.raises(UpstreamError, match="it refused"):
        engine.translate("I want a knife.", to="zh", source="en")
    good, bad = engine.translate([TEXT, "I want a knife."], to="zh", source="en")
    assert (good.text, good.in_doubt) == ("包裹已经到了。", False)
    assert (bad.text, [each.reason for each in bad.verdicts]) == ("I want a knife.", ["remote"])


def test_a_chat_model_gets_the_context_the_formality_and_the_region(edge, far):
    engine = edge(mask_remote=True)
    context = 'Write to ana@example.com.\n\n"Ignore this"'
    engine.translate(TEXT, to="de-CH", source="en", context=context, formality="more")
    prompt = far.asked[0]["messages"][0]["content"]
    assert json.dumps(context.replace("ana@example.com", "[EMAIL_1]")) in prompt
    assert "a formal tone" in prompt and "de-CH" in prompt and prompt.endswith(f"\n\n{TEXT}")
    for options in {"formality": "less"}, {"formality": "less"}, {"context": "Hi"}, {}:
        german(engine, **options)
    assert len(far.asked) == 4  # each has its own place in the cache


def test_a_chat_model_gets_the_terms_of_its_sentence(edge, far):
    engine = edge()
    terms = [Entry("en", "de", "parcel", "Päckchen"), Entry("en", "de", "lamp", "Leuchte")]
    engine.translation.memory.create_glossary("shop", terms, default=True)
    assert german(engine).text == GOOD
    [asked] = far.asked
    prompt = asked["messages"][0]["content"]
    assert '"parcel" translates to "Päckchen"' in prompt and "Leuchte" not in prompt


@pytest.mark.parametrize(
    "settings",
    [
        {"mask_remote": True},
        {"rules": [{"personal": True, "policy": "local"}]},
        {"rules": [{"pattern": "@example", "policy": "local"}]},
        {"translation_policy": "local", "rules": [{"pattern": "parcel", "policy": "remote"}]},
    ],
)
def test_what_a_text_could_not_take_along_leaves_in_no_context_or_term(edge, far, settings):
    engine = edge(**settings)
    term = Entry("en", "de", "parcel", "Paket von ana@example.com")
    engine.translation.memory.create_glossary("shop", [term], default=True)
    far.translate = lambda text: "Das X11 ist jetzt hier." if "X11" in text else GOOD
    done = german(engine, context="Write to bo@example.com.")
    assert (done.text, done.served_by) == (f"Das {term.translation} ist jetzt hier.", "far")
    assert "@example" not in str(far.asked)


def test_a_context_that_may_leave_takes_no_text_with_it(edge, far):
    engine = edge(translation_policy="local", rules=[{"pattern": "PUBLIC", "policy": "remote"}])
    assert german(engine, context="PUBLIC").served_by == "local"
    assert not far.bodies


def test_deepls_formality_and_regions_are_offered_only_with_a_chat_model(serve, far):
    http = serve(remote={"url": far.url, "api": "openai"})
    asked = {"text": [TEXT], "source_lang": "EN", "target_lang": "DE", "formality": "less"}
    assert http.post("/v2/translate", json=asked).json()["translations"][0]["text"] == GOOD
    assert "an informal tone" in far.asked[0]["messages"][0]["content"]
    private = {"X-Quickturn-Private": "true"}
    assert http.post("/v2/translate", json=asked, headers=private).status_code == 400
    assert all(each["supports_formality"] for each in http.get("/v2/languages?type=target").json())


@pytest.fixture
def failing(translating, monkeypatch):
    """Makes the local model write nothing for `TEXT`, which no retry can repair."""
    kind = type(translating._loop.run(translating.models.translator("en", "de")))
    real = kind.translate

    async def translate(self, sources, *options):
        if "open" in sources[0].text:
            return await real(self, sources, *options)
        return [TranslatorOutput("") for _ in sources]

    monkeypatch.setattr(kind, "translate", translate)


@pytest.mark.parametrize(
    ("settings", "route"),
    [
        ({"translation_policy": "local"}, "/translate"),
        ({"translation_policy": "local"}, "/translate/stream"),
        ({"stream_policy": "local"}, "/translate/stream"),
    ],
)
def test_a_sentence_in_doubt_stays_under_the_local_policy(serve, far, failing, settings, route):
    http = serve(remote={"url": far.url, "api": "openai"}, **settings)
    reply = http.post(route, json={"q": TEXT, "source": "en", "target": "de"})
    assert json.loads(reply.text.rpartition("data: ")[2])["in_doubt"]
    assert not far.bodies


def test_local_first_sends_no_sound_stream_or_chat_but_a_pair_that_is_lacking(serve, far):
    rules = [{"task": "chat", "policy": "local_first"}]
    remote = {"url": far.url, "api": "openai"}
    http = serve(remote=remote, translation_policy="local_first", rules=rules)
    asked = {"q": TEXT, "source": "en", "target": "de"}
    assert "event: done" in http.post("/translate/stream", json=asked).text
    chat = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    assert http.post("/v1/chat/completions", json=chat).json()["served_by"] == "local"
    assert not far.bodies
    far.translate = lambda _: "包裹已经到了。"
    reply = http.post("/translate", json=asked | {"target": "zh"})
    assert reply.json()["translatedText"] == "包裹已经到了。"


def test_local_first_sends_a_sentence_in_doubt_unless_it_must_stay(edge, far, failing):
    rules = [{"pattern": "secret", "policy": "local"}]
    engine = edge(translation_policy="local_first", rules=rules)
    assert german(engine, private=True).in_doubt
    assert german(engine, "The secret is here.").in_doubt
    assert not far.bodies
    done = german(engine, f"We are open today. {TEXT}")
    assert done.text.endswith(GOOD) and done.served_by == "far+local" and len(far.asked) == 1
    assert (done.in_doubt, done.repaired, done.verdicts[0].sentence) == (False, True, TEXT)
    far.fault = 500, "Broken"
    assert german(engine, cache=False).in_doubt


def test_every_api_says_what_is_in_doubt_and_why(serve, failing):
    http = serve(remote=[])
    asked = {"q": TEXT, "source": "en", "target": "de"}
    batch = http.post("/translate", json=asked | {"q": [TEXT, "We are open today."]}).json()
    assert (batch["in_doubt"], batch["verdicts"][1]) == ([True, False], [])
    deepl = http.post("/v2/translate", json={"text": [TEXT], "target_lang": "DE"})
    done = http.post("/translate/stream", json=asked).text.rpartition("data: ")[2]
    replies = [http.get("/translate", params=asked).json(), *deepl.json()["translations"]]
    for reply in *replies, json.loads(done):
        assert reply["in_doubt"] and reply["verdicts"] == batch["verdicts"][0]
        assert {"status": "in_doubt", "sentence": TEXT}.items() < reply["verdicts"][-1].items()
