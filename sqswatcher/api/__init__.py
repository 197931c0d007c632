"""The interface through which `nodectl` uses sqswatcher. It returns data, and never prints."""
