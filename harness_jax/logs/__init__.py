"""Reading agents' logs without training: what each tool call did, and what it would earn."""
