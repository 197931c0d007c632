"""Thin, time-limited access to AWS and the network."""
