"""The values that the other layers share. Nothing here reads or changes the outside world."""
