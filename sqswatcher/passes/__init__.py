"""A pass: observe, decide, act, record. The daemon and `nodectl` run the same code."""
