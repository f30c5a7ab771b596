"""What can be found out about a job without training it."""
