"""The `nodectl` command-line program."""
