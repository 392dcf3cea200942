"""The only package that imports SUMO. Importing it loads neither SUMO nor JAX."""
