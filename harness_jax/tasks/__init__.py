"""Questions, their splits and their graders. Private."""
