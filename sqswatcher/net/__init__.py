"""DNS lookups, port probes and SSH."""
