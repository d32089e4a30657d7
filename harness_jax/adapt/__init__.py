"""Revising a harness: the proposer's prompt, rewards and selection. Private."""
