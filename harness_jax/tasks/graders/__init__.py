"""The graders of a user's rows, one of which `--grader` names."""
