"""`trainer report`: one HTML page on how good a model is, and on how its runs went."""
