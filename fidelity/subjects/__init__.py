"""Running the implementations under test."""
