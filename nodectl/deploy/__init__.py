"""What `nodectl init` finds out, and the files that it makes of that."""
