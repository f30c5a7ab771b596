"""Layers, losses and initializers, written once in tensor ops for every mode."""

from lockgrad.nn import functional, init
from lockgrad.nn.activations import ELU, GELU, Dropout, Flatten, LeakyReLU, ReLU, Sigmoid, SiLU, Softmax, Tanh
from lockgrad.nn.attention import Attention
from lockgrad.nn.linear import Embedding, Linear, Positions
from lockgrad.nn.module import Buffer, Module, Parameter, Sequential
from lockgrad.nn.norms import BatchNorm, LayerNorm
from lockgrad.nn.pictures import AvgPool2d, Conv2d, MaxPool2d

__all__ = [
    "ELU", "GELU", "Attention", "AvgPool2d", "BatchNorm", "Buffer", "Conv2d", "Dropout", "Embedding",
    "Flatten", "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module", "Parameter", "Positions", "ReLU",
    "Sequential", "SiLU", "Sigmoid", "Softmax", "Tanh", "functional", "init",
]  # fmt: skip
