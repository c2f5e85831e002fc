import os
import subprocess
import sys
from pathlib import Path

import pytest
from piper.phonemize_espeak import ESPEAK_DATA_DIR

from quickturn.models.native_paths import plain_folder

SPEAK = """
import sys, pathlib, piper.phonemize_espeak
piper.phonemize_espeak.ESPEAK_DATA_DIR = pathlib.Path(sys.argv[1])
from quickturn.models.piper import espeak_phonemes
assert espeak_phonemes("hello", "en-us")[0] == "h"
"""


def test_a_plain_folder_is_its_own_name(tmp_path):
    assert plain_folder(Path(tmp_path.anchor)) == Path(tmp_path.anchor)


def test_a_chinese_folder_gets_an_ascii_name(tmp_path):
    folder = tmp_path / "张三"
    folder.mkdir()
    plain = plain_folder(folder)
    assert str(plain).isascii() and plain.samefile(folder)


@pytest.mark.skipif(sys.platform == "win32", reason="A symbolic link needs a privilege")
def test_espeak_reads_its_data_from_a_long_chinese_path_and_leaves_no_link(tmp_path):
    data = tmp_path / ("张三" * 40) / ("李四" * 40) / "espeak-ng-data"
    data.parent.mkdir(parents=True)
    data.symlink_to(ESPEAK_DATA_DIR)
    temporary = tmp_path / "t"
    temporary.mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    subprocess.run([sys.executable, "-c", SPEAK, data], check=True, env=environment)
    assert not list(temporary.glob("quickturn-*")) and (data / "phontab").is_file()
