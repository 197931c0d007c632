"""Batch schedulers behind one protocol. Nothing here knows of AWS or the ledger."""
