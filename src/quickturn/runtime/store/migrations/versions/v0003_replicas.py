"""What replicas share beside the memory and the jobs' rows."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "job_files",
        sa.Column("job", sa.Text, primary_key=True),
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("position", sa.BigInteger, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.Column("written", sa.DateTime, nullable=False),
    )
    op.create_table(
        "client_secrets",
        sa.Column("digest", sa.LargeBinary, primary_key=True),
        sa.Column("owner", sa.Text, nullable=False, index=True),
        sa.Column("expires_at", sa.BigInteger, nullable=False, index=True),
        sa.Column("session", sa.LargeBinary, nullable=False),
    )
