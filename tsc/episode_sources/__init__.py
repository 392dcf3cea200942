"""Where an experiment's episodes come from: one scenario, or a synthetic one per seed."""
