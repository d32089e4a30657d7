"""Revising a harness: the proposer's prompt, its candidates, and one round of them."""
