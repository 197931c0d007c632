"""Batch scheduler backends behind one protocol. Nothing here depends on AWS or the ledger."""
