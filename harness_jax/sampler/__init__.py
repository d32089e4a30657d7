"""Continuous batching over a paged KV cache and slots of recurrent state. Private."""
