"""Decides how many nodes each pool should have."""
