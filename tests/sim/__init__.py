"""The real intake, ledger, rules and passes, run against a simulated cluster driven by a seed."""
