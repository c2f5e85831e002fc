"""Every setting. Arguments win over `QUICKTURN_*` variables, which win over `quickturn.toml`."""

import os
import re
from base64 import b64decode
from contextlib import suppress
from datetime import tzinfo
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from quickturn.runtime.errors import InputError, describe_invalid, describe_os_error
from quickturn.runtime.files import parse_toml
from quickturn.runtime.objectives import Objective
from quickturn.runtime.remotes import (
    ExtraBody,
    Masking,
    Policy,
    RemoteServer,
    RoutingRule,
    StreamPolicy,
    TranslationPolicy,
    check_distinct_names,
    table_as_list,
)

DEFAULT_CONFIG = Path("quickturn.toml")
MIN_WEBHOOK_KEY_BYTES = 24
PREFIX = "QUICKTURN_"
CONFIG_VARIABLE = "QUICKTURN_CONFIG"
PROBE_KEY_VARIABLE = "QUICKTURN_PROBE_API_KEY"

# What Kubernetes sets in every pod for a Service whose name starts with "quickturn".
_SERVICE_LINK = re.compile(
    r"""\w+_SERVICE_(HOST|PORT(_\w+)?)=.*
      | \w+_PORT_\d+_(TCP|UDP|SCTP)(_PROTO|_PORT|_ADDR)?=.*
      | \w+_PORT=(tcp|udp|sctp)://.*""",
    re.VERBOSE,
)


def _split_commas(value: object) -> object:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


def _web_address(secret: SecretStr) -> SecretStr:
    if not secret.get_secret_value().startswith(("http://", "https://")):
        raise ValueError("it must start with http:// or https://")
    return secret


def _absolute(path: Path) -> Path:
    """Expand ~ and fix the path now, because a program may change its directory later."""
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


def webhook_key(secret: SecretStr) -> bytes:
    """Return the key that a Standard Webhooks secret stands for."""
    with suppress(ValueError):
        key = b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
        if len(key) >= MIN_WEBHOOK_KEY_BYTES:
            return key
    raise InputError(
        f"The call_webhook_secret must be {MIN_WEBHOOK_KEY_BYTES} or more random bytes in base64, "
        "such as `openssl rand -base64 32` prints."
    )


def time_zone(name: str | None) -> tzinfo | None:
    """Return the zone of an IANA name. None stands for this machine's, as it does in `datetime`."""
    try:
        return None if name is None else ZoneInfo(name)
    except (LookupError, ValueError, OSError, TypeError):
        message = f"There is no time zone {name!r:.60}. Give a name such as Europe/Lisbon."
        raise InputError(message) from None


_Commas = BeforeValidator(_split_commas)
_Place = Annotated[Path, AfterValidator(_absolute)]
_Objective = Annotated[str, AfterValidator(lambda text: Objective.parse(text).text)]
_SecretUrl = Annotated[SecretStr, AfterValidator(_web_address)]  # it may hold a token
_Workspace = Annotated[str, Field(pattern=r"^\w[\w.@-]{0,63}$")]
AssistantName = Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,64}$")]
_Remotes = Annotated[
    tuple[RemoteServer, ...],
    BeforeValidator(table_as_list),
    _Commas,
    AfterValidator(check_distinct_names),
]
Provider = Literal["auto", "cpu", "cuda", "tensorrt", "coreml"]
Speculation = Literal["sampled", "always", "off"]
RemoteDrafts = Annotated[
    Literal["likely", "always", "off"],
    BeforeValidator(lambda on: ("likely" if on else "off") if isinstance(on, bool) else on),
]
Patience = Annotated[float, Field(ge=0.25, le=10)]
LineLength = Annotated[int, Field(ge=10, le=200)]  # in columns
ReadingSpeed = Annotated[float, Field(ge=1, le=100)]  # in columns a second
Prefetch = Annotated[
    Literal["support", "education", "medicine", "off"] | Annotated[float, Field(ge=0, le=1)],
    # As a number, false would be the threshold that lets every lookup start.
    BeforeValidator(lambda on: ("support" if on else "off") if isinstance(on, bool) else on),
]


def _own_variables() -> dict[str, str]:
    """Return the `QUICKTURN_*` variables, by their names in capitals, without Kubernetes' own."""
    return {
        name.upper(): value
        for name, value in os.environ.items()
        if name.upper().startswith(PREFIX) and not _SERVICE_LINK.fullmatch(f"{name}={value}")
    }


class _Variables(EnvSettingsSource):
    """The settings that variables give. Kubernetes' `QUICKTURN_PORT` is an address, and not one."""

    def __call__(self) -> dict[str, Any]:
        own = _own_variables()
        return {name: value for name, value in super().__call__().items() if _variable(name) in own}


def _variable(setting: str) -> str:
    return PREFIX + setting.upper()


class Settings(BaseSettings):
    """Every setting of an engine and a server. docs/settings.md says what each does."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True, env_ignore_empty=True)

    host: str = "127.0.0.1"
    port: int = Field(default=8000, ge=0, le=65535)
    tls_certificate: _Place | None = None
    tls_key: _Place | None = None
    drain_s: float = Field(default=25, ge=0, le=86_400)  # Kubernetes kills after 30
    api_keys: Annotated[tuple[SecretStr, ...], NoDecode, _Commas] = ()
    admin_keys: Annotated[tuple[SecretStr, ...], NoDecode, _Commas] = ()
    allowed_origins: Annotated[tuple[str, ...], NoDecode, _Commas] = ()
    allowed_hosts: Annotated[tuple[str, ...], NoDecode, _Commas] = ()
    ice_addresses: Annotated[tuple[str, ...], NoDecode, _Commas] = ()
    ice_servers: Annotated[tuple[SecretStr, ...], NoDecode, _Commas] = ()
    public_url: str | None = Field(default=None, pattern="^https?://[^?#]+$")
    twilio_auth_token: SecretStr | None = None
    twilio_account_sid: str | None = Field(default=None, pattern="^AC[0-9a-fA-F]{32}$")
    twilio_api_url: str = Field(default="https://api.twilio.com", pattern="^https?://[^?#]+$")
    twilio_number: str | None = None  # that calls are placed from
    twilio_workspace: _Workspace | None = None  # of incoming calls; the first key's unless set

    call_days: float = Field(default=0, ge=0, le=36_500)  # 0 keeps no calls
    call_recordings: bool = False
    call_webhook: _SecretUrl | None = None
    call_webhook_secret: SecretStr | None = None

    upstream: str | None = Field(default=None, pattern="^(ws|http)s?://.")
    upstream_api_key: SecretStr | None = None
    upstream_voice: str | None = None
    upstream_asr_model: str | None = None

    # A model left as None is chosen from the catalog.
    asr: str | None = None
    asr_model: str | None = None
    asr_api_key: SecretStr | None = None
    asr_extra_body: ExtraBody = {}
    large_asr: str | None = None  # for recordings and for verifying; a named `asr` has none
    verify_ms: float = Field(default=100, ge=0, le=10_000)
    llm: str | None = None
    llm_model: str | None = None
    llm_api_key: SecretStr | None = None
    llm_extra_body: ExtraBody = {}
    teacher_api_key: SecretStr | None = None  # for `quickturn distill`
    voice: str | None = None
    voice_model: str | None = None
    voice_name: str | None = None
    voice_api_key: SecretStr | None = None
    voice_extra_body: ExtraBody = {}
    translator: str | None = None
    embedder: str | None = None
    languages: Annotated[tuple[str, ...], NoDecode, _Commas] = ()
    only: Literal["talk", "translate", "interpret"] | None = None

    remote: Annotated[_Remotes, NoDecode] = ()
    remote_model: str | None = None  # these two are for a single remote
    remote_api_key: SecretStr | None = None
    chat_policy: Policy = "remote_first"  # with no remote, every policy is "local"
    translation_policy: TranslationPolicy = "remote_first"
    stream_policy: StreamPolicy | None = None  # "refine", unless translation is kept local
    remote_budget_ms: float = Field(default=800, gt=0, le=600_000)
    remote_drafts: RemoteDrafts = "likely"
    remote_patience_ms: float = Field(default=5000, gt=0, le=600_000)
    hedge_ms: float = Field(default=150, ge=0, le=600_000)
    rules: tuple[RoutingRule, ...] = ()
    mask_remote: Masking = "cards"
    record_remote: bool = False
    record_mb: float = Field(default=1000, gt=0)

    assistant: Path | dict[str, Any] | None = None  # a Python file, or a section that describes one
    assistants: dict[AssistantName, Path | dict[str, Any]] = {}  # more of them
    instructions: str = "You are a helpful voice assistant. Answer in one or two short sentences."
    temperature: float = Field(default=0.6, ge=0, le=2)
    fillers: bool = True
    prefetch: Prefetch = "support"
    patience: Patience = 1.0
    turn_model: _Place | None = None  # from `quickturn turns train`
    playback_lead_ms: int = Field(default=80, ge=40)
    context_tokens: int = Field(default=4096, ge=512)
    speculation: Speculation = "sampled"
    history_tokens: int | None = Field(default=None, ge=64)  # follows the model unless set

    font: _Place | None = None  # tried before the system's fonts, in images and PDF

    wait_k: int | None = Field(default=None, ge=1, le=50)
    interpreting_path: Literal["auto", "text", "speech"] = "auto"
    subtitle_line_length: LineLength = 42
    subtitle_reading_speed: ReadingSpeed = 17

    threads: int | None = Field(default=None, ge=1)
    lanes: int | None = Field(default=None, ge=1, le=256)
    provider: Provider = "auto"
    memory_budget_mb: float | None = Field(default=None, gt=0)  # follows the machine unless set
    firefox_registry: str = (
        "https://storage.googleapis.com/moz-fx-translations-data--303e-prod-translations-data"
    )
    cache: _Place = Field(default_factory=lambda: platformdirs.user_cache_path("quickturn"))
    home: _Place = Field(default_factory=lambda: platformdirs.user_data_path("quickturn"))
    database_url: SecretStr | None = None  # PostgreSQL, in place of SQLite under `home`
    replica: str | None = Field(default=None, pattern="^[a-z0-9]{1,32}$")  # its name among several

    phrase_cache: Literal["off", "memory", "disk"] = "memory"
    phrase_cache_entries: int = Field(default=50_000, ge=1)
    phrase_cache_mb: float = Field(default=32, gt=0)

    max_calls: int | None = Field(default=None, ge=1)  # these two follow the load unless set
    max_requests: int | None = Field(default=None, ge=1)
    key_calls: int = Field(default=256, ge=1)
    key_requests: int = Field(default=512, ge=1)
    key_requests_per_s: float | None = Field(default=None, gt=0)  # 2,000, if there are keys
    socket_events_per_s: float = Field(default=2000, gt=0)

    job_expiry_hours: float = Field(default=24, gt=0, le=24 * 3650)
    job_queue: int = Field(default=100, ge=1)  # waiting or running, for each API key
    job_storage_mb: float = Field(default=5000, gt=0)  # of uploads, for each API key

    trace_days: float = Field(default=90, ge=0, le=36_500)  # 0 stores nothing
    trace_rows: int = Field(default=1_000_000, ge=1, le=1 << 40)
    objectives: Annotated[tuple[_Objective, ...], NoDecode, _Commas] = ()
    objective_window_s: float = Field(default=300, ge=1)
    alert_webhook: _SecretUrl | None = None
    otlp_endpoint: _SecretUrl | None = None
    prices: dict[str, Any] = {}  # for `quickturn report`, which checks them

    @model_validator(mode="after")
    def _check_call_records(self) -> Self:
        if self.call_recordings and not self.call_days:
            raise InputError("call_recordings needs call_days, which says how long to keep them.")
        if self.call_webhook:
            webhook_key(self.call_webhook_secret or SecretStr(""))
        return self

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, _Variables(settings_cls)

    @classmethod
    def load(cls, config: Path | str | None = None, **overrides: Any) -> Self:
        """Read all three sources. An override of None counts as not given."""
        config = config or os.environ.get(CONFIG_VARIABLE)
        stored = _read_toml(Path(config or DEFAULT_CONFIG), required=bool(config))
        given = {name: value for name, value in overrides.items() if value is not None}
        try:
            settings = cls(**(stored | _Variables(cls)() | given))
        except ValidationError as error:
            invalid = describe_invalid(error)
            is_unknown = invalid.kind == "extra_forbidden"
            cause = "there is no such setting" if is_unknown else invalid.cause
            name, *inside = invalid.path
            if name in ("remote", "rules"):  # tables, whose field is named too
                name = ".".join([str(name), *(part for part in inside if isinstance(part, str))])
            raise InputError(f"Bad setting '{name}': {cause}.") from None
        settings._check_variables()
        return settings

    def _check_variables(self) -> None:
        """Refuse a variable that nothing reads. A misspelt one could leave the server open."""
        known = [*map(_variable, type(self).model_fields), CONFIG_VARIABLE, PROBE_KEY_VARIABLE]
        remote_keys = [remote.api_key_env.upper() for remote in self.remote if remote.api_key_env]
        if unknown := _own_variables().keys() - {*known, *remote_keys}:
            name = min(unknown)
            [nearest] = get_close_matches(name, known, n=1, cutoff=0)
            raise InputError(
                f"The variable {name} is not a setting. Did you mean {nearest}? "
                "Correct it, or unset it."
            )


def _read_toml(path: Path, *, required: bool) -> dict[str, Any]:
    if not required and not path.exists():
        return {}
    try:
        return parse_toml(path.read_text(encoding="utf-8-sig"), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which TOML requires. Save it as UTF-8.") from None
