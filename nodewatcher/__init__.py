"""The daemon on each compute node. It only reports; the head makes all the decisions."""
