"""What the head and the nodes share: settings, messages, logging and the daemon base."""
