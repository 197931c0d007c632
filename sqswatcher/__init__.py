"""The head node's daemon: intake, the ledger, the rules, the adapters, and the reconcile pass."""
