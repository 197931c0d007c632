"""Runs a pass: read the cluster, decide, record, act."""
