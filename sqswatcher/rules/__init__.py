"""Pure decisions. Nothing here reads a clock, a file or the network; `decide` is the way in.

Times are seconds on the ledger's steady clock, unless a name or comment says epoch.
"""
