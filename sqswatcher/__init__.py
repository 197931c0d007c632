"""The head's daemon: intake, ledger, pure rules, adapters, and the pass that joins them."""
