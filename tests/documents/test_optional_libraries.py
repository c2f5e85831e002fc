"""Without the libraries of the `documents` extra, only the files that need them are affected."""

import subprocess
import sys

import pytest
from PIL import Image

from quickturn.documents.formats import FORMAT_BY_SUFFIX
from quickturn.documents.images.files import ImageFile
from tests.pictures import notice, saved

WITHOUT_THE_EXTRA = """
import sys

for name in "lxml openpyxl docx pypdfium2 fpdf uharfbuzz PIL pillow_heif cv2 markdown_it".split():
    sys.modules[name] = None
sys.modules["babel"] = None

import quickturn.documents.jobs.queue
from quickturn.documents.formats import FORMAT_BY_SUFFIX, open_file

for suffix in FORMAT_BY_SUFFIX:
    try:
        open_file(b"", f"a{suffix}")
    except ModuleNotFoundError:
        print(suffix)
"""


def test_the_queue_and_most_text_formats_need_no_extra_and_the_others_name_their_library():
    command = [sys.executable, "-c", WITHOUT_THE_EXTRA]
    lacking = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    plain = set(FORMAT_BY_SUFFIX).difference(lacking)
    assert " ".join(sorted(plain)) == ".ass .csv .htm .html .srt .ssa .tsv .txt .vtt .xhtml"


def test_a_decoder_that_is_missing_is_not_reported_as_a_damaged_image(monkeypatch):
    def missing(*arguments, **options):
        raise ModuleNotFoundError(name="decoder")

    data = saved(notice())
    monkeypatch.setattr(Image, "open", missing)
    with pytest.raises(ModuleNotFoundError):
        ImageFile(data, "x")
