"""The code that runs in the warm process and in its forks. It never holds a task. Private."""
