"""Using a trained model. The run folder is enough, but for held-out rows and recommendations."""
