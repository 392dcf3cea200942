"""The Q-networks of the signal control paper."""
