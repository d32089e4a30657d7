"""Confined processes, and the code that runs inside them. Private."""
