"""The job that the sweep tests vary."""

from tests.jobs import linear, regression_rows, write_job


def small_job(folder, **changes):
    """A linear regression of 20 steps, with validation."""
    sections = {"optimizer": {"type": "sgd", "learning_rate": 0.1}, "train": {"epochs": 5}} | changes
    return write_job(folder, regression_rows(40), data={"validation": 0.2}, layers=[linear(1)], **sections)
