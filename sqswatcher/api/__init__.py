"""All that `nodectl` uses of sqswatcher. It returns data, and never prints."""
