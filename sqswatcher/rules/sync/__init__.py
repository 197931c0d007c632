"""Updates each node's record from what the scheduler, AWS and its watcher show."""
