"""The real intake, ledger, rules and passes, in a simulated world that a seed decides."""
