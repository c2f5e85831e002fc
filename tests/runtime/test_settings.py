from pathlib import Path

import pytest

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "quickturn.toml"


def test_arguments_beat_variables_which_beat_the_file(config, monkeypatch):
    config.write_text('port = 1\nvoice = "file"\nasr = "file"')
    monkeypatch.setenv("QUICKTURN_VOICE", "variable")
    monkeypatch.setenv("QUICKTURN_ASR", "variable")
    settings = Settings.load(asr="argument", port=None)
    assert (settings.port, settings.voice, settings.asr) == (1, "variable", "argument")


def test_lists_take_commas_and_keys_stay_out_of_logs(config, monkeypatch):
    monkeypatch.setenv("QUICKTURN_API_KEYS", "first-secret, second-secret")
    settings = Settings.load()
    assert [key.get_secret_value() for key in settings.api_keys] == [
        "first-secret",
        "second-secret",
    ]
    assert "-secret" not in repr(settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_saved_on_windows_reads_the_same(config, encoding):
    config.write_bytes('instructions = "你好"\r\nport = 9\r\n'.encode(encoding))
    assert (Settings.load().instructions, Settings.load().port) == ("你好", 9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"prot = 1", "'prot': there is no such setting"),
        (b"port = 70000", "'port'.*65535"),
        (b"port = ", "not valid TOML"),
        ('instructions = "你好"'.encode("gbk"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_its_fault(config, content, cause):
    config.write_bytes(content)
    with pytest.raises(InputError, match=cause):
        Settings.load()


def test_folders_may_start_with_a_tilde_or_be_relative(config):
    settings = Settings.load(home="~/state", cache="models")
    assert (settings.home, settings.cache) == (Path.home() / "state", config.with_name("models"))


def test_a_named_file_must_exist(config):
    with pytest.raises(InputError, match="Cannot read other"):
        Settings.load("other.toml")


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("QUICKTURN_API_KEY", "QUICKTURN_API_KEYS"),
        ("quickturn_apikeys", "QUICKTURN_API_KEYS"),
        ("QUICKTURN_DB_URL", "QUICKTURN_DATABASE_URL"),
        ("QUICKTURN_CONFIG_FILE", "QUICKTURN_CONFIG"),
    ],
)
def test_an_unknown_variable_names_the_nearest_and_not_its_value(
    config, monkeypatch, name, nearest
):
    monkeypatch.setenv(name, "a-secret")
    with pytest.raises(InputError, match=rf"{name.upper()} is not .* mean {nearest}\?") as refusal:
        Settings.load()
    assert "a-secret" not in str(refusal.value)


def test_variables_of_kubernetes_and_of_keys_are_not_mistakes(config, monkeypatch):
    config.write_text('remote = {url = "http://a", api_key_env = "QUICKTURN_CORE_KEY"}')
    for service in "QUICKTURN", "QUICKTURN_SERVE_SVC":
        for name, value in {
            "SERVICE_HOST": "10.0.0.11",
            "SERVICE_PORT": "80",
            "SERVICE_PORT_HTTP": "80",
            "PORT": "tcp://10.0.0.11:80",
            "PORT_80_TCP": "tcp://10.0.0.11:80",
            "PORT_80_TCP_PROTO": "tcp",
            "PORT_80_TCP_PORT": "80",
            "PORT_80_TCP_ADDR": "10.0.0.11",
        }.items():
            monkeypatch.setenv(f"{service}_{name}", value)
    monkeypatch.setenv("QUICKTURN_CORE_KEY", "key")
    monkeypatch.setenv("QUICKTURN_PROBE_API_KEY", "key")
    assert Settings.load().port == Settings().port == 8000
    monkeypatch.setenv("QUICKTURN_PORT", "81")
    assert Settings.load().port == 81
