"""The proposer reads traces, edits, runs the harness on feedback questions, and submits."""
