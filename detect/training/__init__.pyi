from .train_step import step as step
