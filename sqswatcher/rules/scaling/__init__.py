"""How many nodes each pool should have."""
