"""The decoder, its LoRA adapters, and the files that they come from. Private."""
