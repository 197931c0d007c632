"""Gathers what `nodectl init` needs to know about a cluster, and generates its files."""
