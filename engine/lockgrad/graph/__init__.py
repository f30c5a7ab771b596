"""A traced step as a flat list of nodes: making it, simplifying it, and running it op by op."""
