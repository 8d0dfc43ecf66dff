"""Planning a search, running it in workers, and keeping what it finds."""
