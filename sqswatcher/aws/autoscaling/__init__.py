"""The Auto Scaling groups of the pools."""
