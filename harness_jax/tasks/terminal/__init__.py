"""Tasks for an agent in a shell, as folders in Harbor's layout."""
