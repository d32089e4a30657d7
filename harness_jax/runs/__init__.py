"""The run folder: config, journal, harness sources and metrics. Private."""
