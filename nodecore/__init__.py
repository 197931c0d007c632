"""Code shared by the head and the nodes: settings, messages, logging and the daemon base class."""
