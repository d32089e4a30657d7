"""Whether a task's verifier can be trusted: RIVER's filter, after probes that need no model."""
