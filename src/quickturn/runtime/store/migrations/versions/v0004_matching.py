"""Loose matching in the memory, and case-sensitive glossaries.

The memory fills in `search_key` when it is next opened, as only it knows how texts are matched.
"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("memory", sa.Column("search_key", sa.LargeBinary))
    op.create_index("ix_memory_search_key", "memory", ["search_key"])
    op.add_column(
        "glossaries",
        sa.Column("is_case_sensitive", sa.Boolean, nullable=False, server_default=sa.false()),
    )
