"""Alerts for conditions that have lasted too long.

They use what the scheduler and EC2 show, not the nodes' states, so they also catch bugs in the
other rules. Those rules only supply the explanation.
"""
