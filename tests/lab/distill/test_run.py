"""What is refused before any training, so these need no PyTorch."""

import pytest

from quickturn.lab.distill import run
from quickturn.lab.distill.folder import RunFolder
from quickturn.runtime.errors import InputError
from tests.lab.distill.desk import desk_lines, write_log
from tests.models.store.checkpoints import write_checkpoint


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Say what to learn from"),
        (["--log", "missing.jsonl"], r"Cannot read .*missing\.jsonl"),
        (["--log", "few.jsonl"], "at least 50 distinct examples, and there are 10"),
        (["--recordings"], "no chat recordings .* record_remote"),
        (["--from", "en"], "two different languages"),
        (["--from", "en", "--to", "klingon"], "not a language code"),
        (["--log", "log.jsonl", "--epochs", "0"], "Bad --epochs"),
        (["--log", "log.jsonl", "--quantise", "q3"], "Bad --quantise"),
        (["--log", "log.jsonl", "--canary", "../x"], "name"),
        (["--log", "log.jsonl", "--student", "tiny", "--drop-layers", "2"], "only 2 layers"),
    ],
)
def test_bad_input_names_its_cause(distill, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.setattr(run, "find_spec", bool)
    monkeypatch.chdir(tmp_path)
    write_log(tmp_path / "log.jsonl", desk_lines())
    write_log(tmp_path / "few.jsonl", desk_lines()[:10] * 10)
    write_checkpoint(tmp_path / "tiny")
    with pytest.raises(InputError, match=cause):
        distill(*arguments)


def test_without_pytorch_it_says_how_to_get_it(distill, monkeypatch):
    monkeypatch.setattr(run, "find_spec", lambda _: None)
    with pytest.raises(InputError, match="uv run --extra distill"):
        distill("--recordings")


def test_a_folder_in_use_or_with_other_files_is_left_alone(distill, tmp_path):
    with RunFolder(tmp_path / "run").held(), pytest.raises(InputError, match="is working in"):
        distill("--recordings")
    (tmp_path / "run" / "student").mkdir()
    with pytest.raises(InputError, match="holds other files"):
        distill("--recordings")
