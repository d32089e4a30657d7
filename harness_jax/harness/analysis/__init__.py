"""What a harness's source says about it, read and never run. Private."""
