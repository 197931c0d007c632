"""Moves messages from SQS into the ledger.

A message is only a hint. Passes treat EC2 and the scheduler as the source of truth.
"""
