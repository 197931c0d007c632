"""The SQLite ledger: what the head has seen, intends and has done."""
