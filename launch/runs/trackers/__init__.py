"""Sends a run's settings and metrics to the experiment trackers in `config.trackers`."""
