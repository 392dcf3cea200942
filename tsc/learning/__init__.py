"""The interface of a learning algorithm, its loop, and the parts of its loss."""
