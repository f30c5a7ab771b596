"""`Classifier` and `Regressor`: the commands `init`, `run` and `predict`, as scikit-learn estimators."""
