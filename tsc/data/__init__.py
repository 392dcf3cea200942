"""Episodes, replay datasets and the replay buffer."""
