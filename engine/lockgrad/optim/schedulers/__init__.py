"""Learning-rate schedulers, and the `RateSchedule` that follows one through a run."""

from lockgrad.optim.schedulers.base import RateError, Scheduler
from lockgrad.optim.schedulers.formulas import (
    CosineAnnealingDecay,
    CosineAnnealingWarmRestarts,
    CyclicLR,
    ExponentialDecay,
    InverseTimeDecay,
    LambdaDecay,
    MultiplicativeDecay,
    MultiStepDecay,
    NaturalExpDecay,
    NoamDecay,
    OneCycleLR,
    PiecewiseDecay,
    PolynomialDecay,
    StepDecay,
)
from lockgrad.optim.schedulers.plateau import ReduceOnPlateau
from lockgrad.optim.schedulers.schedule import Driver, RateSchedule, propose
from lockgrad.optim.schedulers.warmup import LinearWarmup

__all__ = [
    "CosineAnnealingDecay",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "Driver",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LambdaDecay",
    "LinearWarmup",
    "MultiStepDecay",
    "MultiplicativeDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "OneCycleLR",
    "PiecewiseDecay",
    "PolynomialDecay",
    "RateError",
    "RateSchedule",
    "ReduceOnPlateau",
    "Scheduler",
    "StepDecay",
    "propose",
]
