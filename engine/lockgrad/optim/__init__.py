"""Optimizers, gradient clipping and learning-rate schedulers, written once for every mode."""

from lockgrad.optim import schedulers
from lockgrad.optim.algorithms import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, Lamb, Momentum, RMSProp
from lockgrad.optim.clipping import GlobalNorm, GradClip, Norm, Value
from lockgrad.optim.groups import ParameterGroup
from lockgrad.optim.optimizer import Optimizer

__all__ = [
    "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "GlobalNorm", "GradClip", "Lamb", "Momentum",
    "Norm", "Optimizer", "ParameterGroup", "RMSProp", "Value", "schedulers",
]  # fmt: skip
