"""The rules for a node: one module for each state, and one for each topic that states share."""
