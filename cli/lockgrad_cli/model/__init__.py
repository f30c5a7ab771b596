"""Models: building the one that a config describes, and putting saved weights into it."""
