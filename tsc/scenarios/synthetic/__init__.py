"""Random networks and demand, which `town:SEED` and pretraining use."""
