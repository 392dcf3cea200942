"""Run directories and the training loop, for any task."""
