"""What a training run needs of each chip, known before any weight is loaded. Private."""
