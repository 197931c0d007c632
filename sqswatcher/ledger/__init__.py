"""The SQLite ledger: what nodectl has observed, what it plans to do, and what it has done."""
