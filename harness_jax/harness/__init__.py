"""A harness's source, its edits, its trials and their report. Private."""
