"""The first schema."""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Float, Integer, PrimaryKeyConstraint, Text

revision = "0001"
down_revision = None


def required(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def optional(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "cluster",
        Column("name", Text, primary_key=True),
        *required(Text, "region boot_id"),
        *required(Float, "created_at clock_offset"),
        *required(Integer, "next_node_id"),
        *optional(Float, "observed_at passed_at intake_since intake_until"),
        *optional(Text, "paused"),
    )
    op.create_table(
        "nodes",
        Column("id", Integer, primary_key=True, autoincrement=False),
        *optional(Text, "instance_id pool host address"),
        *required(Text, "state reason fence admin_fence dismissed"),
        *required(Float, "since"),
        *required(Boolean, "joined detached tallied"),
        *optional(Float, "launched_at idle_since last_seen fenced_at"),
        *optional(Text, "placement order hold trouble refusal termination ending"),
        *optional(Text, "notice silence boot_id reboot activity"),
        *optional(Float, "hooked_at"),
    )
    op.create_table(
        "reports",
        Column("instance_id", Text, primary_key=True),
        *required(Text, "boot_id notices former_boots start_problem"),
        *required(Integer, "sequence jobs logins"),
        *required(Float, "sent_at active_at heartbeat_seconds"),
        *required(Boolean, "hold doubted"),
        *optional(Float, "booted_at uptime_seconds"),
    )
    op.create_table(
        "notices",
        *required(Text, "instance_id cause event"),
        *required(Float, "issued_at"),
        *optional(Float, "deadline expires_at"),
        *required(Boolean, "cancelled"),
        *optional(Text, "doubt"),
        PrimaryKeyConstraint("instance_id", "cause", "event"),
    )
    op.create_table(
        "visits",
        *required(Integer, "node_id"),
        *required(Text, "purpose detail output"),
        *required(Float, "began_at limit_seconds"),
        *required(Boolean, "answered_before"),
        *optional(Float, "ended_at"),
        *optional(Text, "reception command"),
        PrimaryKeyConstraint("node_id", "purpose"),
    )
    for table, key, value in [
        ("host_keys", "machine", "key"),
        ("static_hosts", "host", "fence"),
        ("pools", "key", "value"),
        ("stalls", "key", "value"),
    ]:
        op.create_table(table, Column(key, Text, primary_key=True), *required(Text, value))
    op.create_table(
        "alerts",
        Column("id", Integer, primary_key=True),
        *required(Text, "source key code subject text"),
        *required(Float, "raised_at"),
        *required(Boolean, "announced"),
        *optional(Float, "cleared_at"),
    )
    op.create_table(
        "events",
        Column("id", Integer, primary_key=True),
        *required(Float, "at"),
        *optional(Integer, "node_id"),
        *optional(Text, "host instance_id state"),
        *required(Text, "reason"),
    )
    op.create_table(
        "departures",
        *required(Integer, "node_id"),
        *required(Text, "job host owner fate cause note memo"),
        *required(Float, "started_at at"),
        *optional(Text, "instance_id"),
        *required(Boolean, "confirmed"),
        PrimaryKeyConstraint("node_id", "job", "started_at"),
    )
    op.create_table(
        "activities",
        Column("id", Integer, primary_key=True),
        *required(Integer, "node_id"),
        *required(Float, "at"),
        *optional(Text, "activity"),
    )
    op.create_table(
        "gaps", Column("id", Integer, primary_key=True), *required(Float, "began_at ended_at")
    )
    op.create_table(
        "set_aside",
        Column("id", Integer, primary_key=True),
        Column("message_id", Text, nullable=False, unique=True),
        *required(Float, "at sent_at"),
        *required(Text, "cause body"),
        sqlite_autoincrement=True,
    )
    op.create_table("counters", Column("name", Text, primary_key=True), *required(Integer, "value"))
    for table, column in [
        ("nodes", "state"),
        ("nodes", "since"),
        ("nodes", "instance_id"),
        ("events", "node_id"),
        ("activities", "node_id"),
        ("departures", "confirmed"),
    ]:
        op.create_index(f"ix_{table}_{column}", table, [column])
