"""Alerts for what has gone on too long.

They rest on what the scheduler and EC2 show, not on the nodes' states, so that they also catch a
bug in the other rules. Those rules only supply the explanation.
"""
