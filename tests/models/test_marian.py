import csv
import shutil
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.engine import Engine
from quickturn.models import marian_build
from quickturn.models.comparison import chrf
from quickturn.models.layouts import marian_models
from quickturn.models.marian import Marian, reference_engine
from quickturn.models.marian_build import read_checkpoint, read_lexicon
from quickturn.models.onnx.session import Interruption
from quickturn.models.samples import ENGLISH
from quickturn.models.seq2seq import Seq2SeqModel
from quickturn.models.translator import GREEDY, SourceSentence
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Urgency, run_now
from tests.models.random_translators import marian_binary, write_firefox
from tests.support import SHARED_DATA, needs_shared


async def translate(engine, pair, texts):
    translator = await engine.models.translator(*pair)
    outputs = await translator.translate(list(map(SourceSentence, texts)), Urgency.REQUEST)
    return [output.text for output in outputs]


@needs_shared
async def test_both_real_models_agree_with_fxtranslate(firefox, firefox_pair):
    with (SHARED_DATA / "text" / "ntrex.tsv").open(encoding="utf-8") as file:
        texts = [row["en"] for row in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)]
    texts = texts[::30]
    for pair in ("en", "pt"), ("pt", "en"):
        oracle = reference_engine(firefox.models.store.path(str(marian_models(firefox_pair)[pair])))
        expected = [oracle.translate(text) for text in texts]
        assert chrf(await translate(firefox, pair, texts), expected) > 90
        texts = expected
    assert [m.fallback for m in firefox.models.in_use() if m.job == "translation"] == [None, None]


@pytest.mark.parametrize("code", ["zhen", "enzh"])
def test_the_chinese_shapes_agree_with_fxtranslate(tmp_path, code, monkeypatch):
    monkeypatch.setattr("quickturn.models.search.LOOP_TOKENS", 999)  # fxtranslate lets loops run
    marian_build.build(write_firefox(tmp_path / "source", code), tmp_path)
    network = Marian(tmp_path, 1)
    expected = network.config.expected
    sources = [(("", ""), SourceSentence(text)) for text in expected]
    outputs = run_now(Seq2SeqModel(network).translate(sources, GREEDY, Interruption()))
    # A random model has no clear favourites, so rounding parts the engines sooner or later.
    pairs = [[ours.text, theirs] for ours, theirs in zip(outputs, expected.values(), strict=True)]
    agreed = [ours[:6] for ours, theirs in pairs if ours[:6] == theirs[:6]]
    assert len(agreed) >= 12
    assert len(set(agreed)) >= 8


@pytest.mark.parametrize("damage", ["bias.npy", "decoder.onnx"])
async def test_a_model_that_fails_its_self_check_runs_on_fxtranslate(
    firefox, firefox_pair, tmp_path, damage
):
    name = str(marian_models(firefox_pair)["en", "pt"])
    slot = firefox.models.store.path(name).parent
    built = shutil.copytree(slot, tmp_path / "models" / slot.name) / "files"
    content = (built / damage).read_bytes()
    (built / damage).write_bytes(content[:128] + content[-4:] + content[128:-4])
    with Engine(translator=name, cache=tmp_path) as engine:
        [text] = await translate(engine, ("en", "pt"), ENGLISH[1:2])
        [used] = engine.models.in_use()
    assert text == reference_engine(built).translate(ENGLISH[1])
    assert used.fallback.startswith("Running on fxtranslate")


def test_a_folder_offers_the_pairs_of_its_files(firefox):
    assert firefox.models.translation_pairs() == {("en", "pt"), ("pt", "en")}


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("vocab.zhen.spm", None, "needs vocab.zhen.spm beside it"),
        ("vocab.zhen.spm", b"text", "not a SentencePiece vocabulary"),
        ("lex.50.50.zhen.s2t.bin", bytes(64), "shortlist: it does not start like one"),
        ("model.zhen.intgemm.alphas.bin", b"\1" + bytes(8), "model: it is cut short"),
        ("model.zhen.intgemm.alphas.bin", marian_binary({}), "cannot load the model"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, message):
    model = write_firefox(tmp_path / "source", "zhen", width=64, decoder_layers=1)
    (path := model.with_name(file)).unlink()
    if content:
        path.write_bytes(content)
    with pytest.raises(ModelError, match=message):
        marian_build.build(model, tmp_path)


async def test_the_shortlist_is_optional(firefox_pair, tmp_path):
    folder = shutil.copytree(
        firefox_pair / "enpt", tmp_path / "bare", ignore=lambda *_: ["lex.50.50.enpt.s2t.bin"]
    )
    with Engine(translator=str(folder), cache=tmp_path) as engine:
        assert await translate(engine, ("en", "pt"), ["The house is small."]) == [
            "A casa é pequena."
        ]
        assert engine.models.in_use()[0].fallback is None


MODEL = marian_binary(
    {"W": (0x4101, (2, 2), bytes(4) + b"\0\0\x80?"), "b": (0x404, (1, 1), bytes(4))}
)
SHORTLIST = b"".join(n.to_bytes(8, "little") for n in (0xF11A48D5013417F5, 0, 1, 1, 2, 2, 0, 2, 1))


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 140), st.binary(min_size=1, max_size=4), st.integers(0, 300))
def test_any_damage_to_a_binary_is_read_or_refused(place, noise, length):
    for whole, read in (MODEL, read_checkpoint), (SHORTLIST, lambda data: read_lexicon(data, 3, 3)):
        assert read(whole)
        for damaged in whole[:place] + noise + whole[place + len(noise) :], whole[:length]:
            with suppress(ModelError):
                assert read(damaged)
