"""Running the implementations under test. Only NumPy and a subject's own framework are needed."""
