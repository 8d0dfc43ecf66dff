"""One function for each command. The CLI and the pytest helpers both call these."""
