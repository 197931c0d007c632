"""Pure decision rules. Nothing here reads a clock, a file or the network. Start at `decide`.

Times are seconds on the ledger's steady clock, unless a name or comment says epoch.
"""
