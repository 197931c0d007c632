"""What to do with a node: a file for each state, and one for each concern that they share."""
