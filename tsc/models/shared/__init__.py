"""The Q-network with one set of parameters for every signal of any road network."""
