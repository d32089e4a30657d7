"""Environments in which a policy acts for several turns."""
