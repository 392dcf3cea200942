"""Graph layers, Q-networks and their weights."""
