"""The rules for growing: which jobs new nodes could start, and what to ask of each group."""
