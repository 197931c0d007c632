"""Slurm.

A call on many nodes applies to some and exits 1 for the rest, so every change here is judged by
reading the state back. JSON output is avoided: its shape changes with each release, and on 22.05
it reports "no jobs", with exit 0, when the controller is down.
"""
