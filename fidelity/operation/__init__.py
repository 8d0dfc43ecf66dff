"""A whole suite from two functions or models, and their inputs."""
