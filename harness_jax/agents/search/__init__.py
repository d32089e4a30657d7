"""An agent searches a task's corpus, and then answers its question."""
