"""One module for each family of commands. `cli` loads only the one that is asked for."""
