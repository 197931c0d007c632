"""Data types shared by the other layers. Nothing in this package does any I/O."""
