"""Subjects as plain functions. Each file is loaded by its path, like a user's own."""
