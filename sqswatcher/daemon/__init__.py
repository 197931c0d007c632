"""The `sqswatcher` process: its threads, timers, alerts and metrics."""
