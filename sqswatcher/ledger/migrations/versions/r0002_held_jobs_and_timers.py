"""Adds held jobs, the timers of alerts, watchers' job numbers and the mark of a backup."""

from alembic import op
from sqlalchemy import Boolean, Column, Float, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("cluster", Column("restored", Boolean, nullable=False, server_default="0"))
    op.add_column("reports", Column("job_numbers", Text))
    for name, kind in (("held_jobs", Text), ("timers", Float)):
        op.create_table(
            name, Column("key", Text, primary_key=True), Column("value", kind, nullable=False)
        )
