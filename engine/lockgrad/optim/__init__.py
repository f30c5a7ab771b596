"""Optimizers, gradient clipping and learning-rate schedulers, written once for every mode."""

from lockgrad.optim import schedulers
from lockgrad.optim.adam import Adam, Adamax, AdamW, Lamb
from lockgrad.optim.adaptive import Adadelta, Adagrad, RMSProp
from lockgrad.optim.clipping import GlobalNorm, GradClip, Norm, Value
from lockgrad.optim.optimizer import Optimizer
from lockgrad.optim.sgd import SGD, Momentum

__all__ = [
    "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "GlobalNorm", "GradClip", "Lamb", "Momentum",
    "Norm", "Optimizer", "RMSProp", "Value", "schedulers",
]  # fmt: skip
