"""A user's rows, from any of their formats to questions."""
