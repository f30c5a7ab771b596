"""Layers, losses and initializers, written once in tensor ops for every mode."""

from lockgrad.nn import functional, init
from lockgrad.nn.attention import Attention, Positions
from lockgrad.nn.conv import AvgPool2d, Conv2d, MaxPool2d
from lockgrad.nn.layers import (
    ELU,
    GELU,
    Dropout,
    Embedding,
    Flatten,
    LeakyReLU,
    Linear,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Tanh,
)
from lockgrad.nn.module import Buffer, Module, Parameter, Sequential
from lockgrad.nn.norms import BatchNorm, LayerNorm

__all__ = [
    "ELU", "GELU", "Attention", "AvgPool2d", "BatchNorm", "Buffer", "Conv2d", "Dropout", "Embedding",
    "Flatten", "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module", "Parameter", "Positions", "ReLU",
    "Sequential", "SiLU", "Sigmoid", "Softmax", "Tanh", "functional", "init",
]  # fmt: skip
