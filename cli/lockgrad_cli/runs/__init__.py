"""The run folder: what a run writes, and how it is read back. It knows nothing of models.

docs/run-folder.md gives the format.
"""
