"""Every table. A change here needs a file in migrations/versions and the next `VERSION`."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    ForeignKey,
    ForeignKeyConstraint,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    TypeDecorator,
    false,
    types,
)

VERSION = "0005"


class _WithoutNul(TypeDecorator[str]):
    """Text with a noncharacter in place of NUL, which PostgreSQL refuses even in a query."""

    impl = types.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\0", "\uffff")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\uffff", "\0")


Text = types.Text().with_variant(_WithoutNul(), "postgresql")

metadata = MetaData()

# Every `owner` is a workspace. `runtime.store.keys.Key` explains this table's other columns.
api_keys = Table(
    "api_keys",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("created", DateTime),
    Column("is_revoked", Boolean, nullable=False),
)

memory = Table(
    "memory",
    metadata,
    # Of the languages and the normalised text: PostgreSQL cannot index a long text.
    Column("digest", LargeBinary, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("source", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("translation", Text, nullable=False),
    # What a lookup asks for. It is null from an upgrade until the memory is next opened.
    Column("search_key", LargeBinary, index=True),
    # Every workspace reads it. Only those of the default workspace can be.
    Column("is_shared", Boolean, nullable=False, server_default=false()),
)

glossaries = Table(
    "glossaries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False, index=True),
    Column("name", Text, nullable=False),
    Column("is_default", Boolean, nullable=False),
    Column("created", DateTime, nullable=False),  # UTC
    Column("is_case_sensitive", Boolean, nullable=False, server_default=false()),
    Column("is_shared", Boolean, nullable=False, server_default=false()),
)

# The part of a glossary that is for one pair.
dictionaries = Table(
    "dictionaries",
    metadata,
    Column("glossary", Text, ForeignKey("glossaries.id", ondelete="CASCADE"), primary_key=True),
    Column("source", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("size", Integer, nullable=False),
    Column("revision", Text, nullable=False),
)

terms = Table(
    "terms",
    metadata,
    Column("glossary", Text, primary_key=True),
    Column("source", Text, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("text", Text, nullable=False),
    Column("translation", Text, nullable=False),
    ForeignKeyConstraint(
        ["glossary", "source", "target"],
        ["dictionaries.glossary", "dictionaries.source", "dictionaries.target"],
        ondelete="CASCADE",
    ),
)

# Random, not counted, so that a database made afresh never repeats an old ETag.
revisions = Table(
    "revisions",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("revision", Text, nullable=False),
)

# A job's files, and all of its text, are in a folder named for its id, or in `job_files`.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("key", Text, nullable=False),
    Column("owner", Text, nullable=False, index=True),
    Column("translator", Text, nullable=False),  # the setting of the process that took it
    Column("request", JSON, nullable=False),
    Column("size", Integer, nullable=False),  # of the input, in bytes
    Column("status", Text, nullable=False, index=True),
    Column("source", Text),
    Column("stage", Text, nullable=False),
    Column("fraction", Float, nullable=False),
    Column("characters", Integer, nullable=False),
    Column("seconds_remaining", Integer),
    Column("error", JSON),
    Column("strikes", Integer, nullable=False),
    Column("created", DateTime, nullable=False),  # UTC
    Column("expires", DateTime, nullable=False, index=True),
    Column("api_key", Text, nullable=False, server_default=""),  # a digest: its link ends with it
)

# Used with PostgreSQL alone. A file is its parts in order, and the journal has one for each record.
job_files = Table(
    "job_files",
    metadata,
    Column("job", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    Column("written", DateTime, nullable=False),  # UTC
)

# Used by replicas alone. A single server keeps its own in memory.
client_secrets = Table(
    "client_secrets",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("owner", Text, nullable=False, index=True),  # here the digest of the key that minted it
    Column("expires_at", BigInteger, nullable=False, index=True),  # Unix time
    Column("session", LargeBinary, nullable=False),
)

DATA_TABLES = (api_keys, memory, glossaries, jobs)  # with no row in these, nothing is stored
