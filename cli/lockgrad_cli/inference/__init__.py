"""Using a trained model. All of it works from the run folder alone, without the training data."""
