"""Reads from AWS, and sends it changes. AWS's own names for states go no further than this."""
