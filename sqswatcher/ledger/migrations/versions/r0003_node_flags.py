"""Adds two facts about a node that had been read from its reason."""

from alembic import op
from sqlalchemy import Boolean, Column, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("nodes", Column("kept_for_job", Boolean, nullable=False, server_default="0"))
    op.add_column("nodes", Column("join_failure", Text))
