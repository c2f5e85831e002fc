"""Workspaces, and the keys that open them. Each earlier owner is a workspace as it stands."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "api_keys",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("owner", sa.Text, nullable=False),
        sa.Column("created", sa.DateTime),
        sa.Column("is_revoked", sa.Boolean, nullable=False),
    )
    op.add_column("jobs", sa.Column("api_key", sa.Text, nullable=False, server_default=""))
    op.execute("UPDATE jobs SET api_key = owner WHERE length(owner) = 64")  # a key's digest
    for table in ("memory", "glossaries"):
        shared = sa.Column("is_shared", sa.Boolean, nullable=False, server_default=sa.false())
        op.add_column(table, shared)
    _share_what_was_meant_for_keys()


def _share_what_was_meant_for_keys() -> None:
    """Earlier formats do not say whether a command or an open server stored an entry.

    Where keys have been in use they have had these entries all along, and keep them. Elsewhere only
    default glossaries are shared, because no server makes one.
    """
    keyed = "SELECT owner FROM revisions WHERE owner <> '' UNION SELECT owner FROM jobs"
    had_keys = f"EXISTS (SELECT 1 FROM ({keyed}) AS owners WHERE owner <> '')"
    op.execute(f"UPDATE memory SET is_shared = TRUE WHERE owner = '' AND {had_keys}")
    op.execute(
        f"UPDATE glossaries SET is_shared = TRUE WHERE owner = '' AND (is_default OR {had_keys})"
    )
