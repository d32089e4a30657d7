"""The training loops, where tensors and programs meet. Private."""
