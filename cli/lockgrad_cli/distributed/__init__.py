"""A job on several processes: starting or joining them, keeping them in step, and ending them together."""
