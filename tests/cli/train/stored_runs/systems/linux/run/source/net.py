from lockgrad import nn


def make(width):
    return nn.Linear(width, 2)
