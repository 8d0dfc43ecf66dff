"""Cases go through subjects and an oracle, and come out as scores."""
