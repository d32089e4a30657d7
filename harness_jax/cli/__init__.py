"""Flags and configs in, one file for each command. Private."""
