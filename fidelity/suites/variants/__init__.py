"""The layers' further options, declared with `Operation` as a user's own suite is."""
