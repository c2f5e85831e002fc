"""The review list, and what else reaches every way in: columns, targets, existing translations."""

import csv
import json
from pathlib import Path

import pytest

from quickturn.documents.journal import TemporaryJournal
from quickturn.documents.review import Finding, finding_of
from quickturn.runtime.errors import InputError
from quickturn.translation.messages import Translation, Verdict
from tests.documents.formats.samples import run, word_file
from tests.documents.numbered import word_texts

TABLE = (
    "sku,name,description\nAB-1,https://shop.example/a,The house is small.\nAB-2,The door,Blue\n"
)
PORTUGUESE = (
    "O vendedor não é responsável por atrasos causados pela alfândega ou pelo mau tempo.\n"
    "O comprador deve verificar a encomenda assim que ela chegar ao armazém.\n"
    "Qualquer dano deve ser comunicado por escrito no prazo de trinta dias.\n"
)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text(TABLE)
    Path("en.json").write_text('{"a": "The house", "b": "The door"}')


@pytest.fixture
def translate(command, firefox_pair):
    return lambda *arguments: command("translate", "--translator", firefox_pair, *arguments)


def test_a_doubt_outweighs_a_repair_and_the_memory_is_trusted():
    verdicts = (Verdict("repaired", "number"), Verdict("in_doubt", "unit"))
    found = finding_of("a", Translation("b", "en", "pt", "m", verdicts=verdicts))
    assert found == Finding("in_doubt", " ".join(verdict.message for verdict in verdicts))
    assert finding_of("a", Translation("a", "en", "pt", "memory")) is None


def test_the_command_names_the_columns_and_lists_and_saves_the_passages(translate):
    status, out, err = translate("--to=pt", "--from=en", "--file=a.csv", "--review=list.csv")
    assert (status, out.splitlines()[0], "casa" in out) == (0, "sku,name,description", True)
    assert "Columns translated: name, description." in err
    assert 'B2: "https://shop.example/a" (untranslated)' in err
    with Path("list.csv").open(encoding="utf-8-sig") as file:
        rows = [(row["file"], row["place"], row["kind"]) for row in csv.DictReader(file)]
    assert ("a.csv", "B2", "untranslated") in rows


def test_a_resumed_file_still_lists_what_was_found_before(firefox, monkeypatch):
    monkeypatch.setattr(TemporaryJournal, "KEPT_AFTER_S", 0)

    def stop(progress):
        if progress.stage == "writing":
            raise InputError("Stopped.")

    with pytest.raises(InputError, match="Stopped"):
        firefox.translate_file("a.csv", to="pt", source="en", on_progress=stop)
    monkeypatch.setattr("quickturn.documents.pipeline.finding_of", None)  # nothing is done again
    review = firefox.translate_file("a.csv", to="pt", source="en").review
    assert "B2" in [item.place for item in review.items if item.kind == "untranslated"]


@pytest.mark.parametrize("source", [None, "en"])
def test_a_file_in_the_target_language_says_so_and_stays_as_it_is(firefox, source):
    Path("a.txt").write_text(PORTUGUESE, "utf-8")
    done = firefox.translate_file("a.txt", to="pt", source=source)
    assert (done.review.already_in_target, done.review.items) == (True, ())
    assert done.data == Path("a.txt").read_bytes()


def test_a_number_alone_is_written_as_in_a_sentence(firefox):
    Path("a.docx").write_bytes(
        word_file(run("It costs $1,250.50 now."), run("$1,250.50"), run("7"))
    )
    done = firefox.translate_file("a.docx", to="pt", source="en")
    sentence, alone, plain = word_texts(done.data)[-3:]
    assert ("1.250,50" in sentence, "1.250,50" in alone, plain) == (True, True, "7")


def test_several_targets_each_get_a_file_and_keep_what_it_had(translate):
    Path("pt-BR.json").write_text('{"a": "O lar"}')
    status, _, err = translate("--to=pt-BR,pt-PT", "--from=en", "--file=en.json", "-o{lang}.json")
    brazil, portugal = (json.loads(Path(f"pt-{r}.json").read_bytes()) for r in ("BR", "PT"))
    assert (status, brazil["a"], "porta" in brazil["b"]) == (0, "O lar", True)
    assert ("casa" in portugal["a"], "translations kept: 1" in err) == (True, True)
    status, _, err = translate("--to=pt,en", "--file=en.json", "-o", "one.json")
    assert (status, "one.{lang}.json" in err) == (1, True)


def test_an_output_that_does_not_name_the_target_is_replaced(firefox):
    Path("out.json").write_text('{"a": "Das Haus"}')
    assert b"casa" in firefox.translate_file("en.json", "out.json", to="pt", source="en").data


def test_a_list_of_targets_gives_a_list_of_files_or_none(firefox):
    with pytest.raises(InputError):
        firefox.translate_file("en.json", to=["pt", "xx"], source="en")
    done = firefox.translate_file("en.json", to=["pt-BR", "pt-PT", "en"], source="en")
    assert [each.path.name for each in done] == ["en.pt-BR.json", "en.pt-PT.json", "en.en.json"]


def test_a_folder_s_json_is_taken_only_where_its_path_names_the_source(translate):
    for name in ("in/package.json", "in/en/shop.json", "in/de/shop.json"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text('["The house"]')
    status, _, err = translate("--to=pt", "--from=en", "--file=in", "-o", "out")
    assert (status, list(Path("out").rglob("*.json"))) == (0, [Path("out/en/shop.json")])
    assert "Left out 2 JSON or YAML" in err
