"""The compute node's daemon. It reports what it sees; the head decides."""
