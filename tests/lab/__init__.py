"""A real cluster on one machine: Debian's schedulers in namespaces, with AWS emulated."""
