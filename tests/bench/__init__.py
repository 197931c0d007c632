"""Measures the speed and memory goals."""
