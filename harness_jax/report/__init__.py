"""What runs write for people to read: `report.html`, `evaluate`'s tables and plots, predictions."""
