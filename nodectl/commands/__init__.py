"""Prints what sqswatcher.api returns. `cli` imports only the module of the command being run."""
