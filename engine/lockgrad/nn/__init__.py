"""Layers, losses and initializers, written once in tensor ops for every mode."""

from lockgrad.nn import functional, init
from lockgrad.nn.attention import Attention, Positions
from lockgrad.nn.conv import Conv1d, Conv2d, ConvTranspose2d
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
from lockgrad.nn.norms import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from lockgrad.nn.pooling import AvgPool2d, MaxPool2d, Pool, Upsample
from lockgrad.nn.recurrent import GRU, LSTM

__all__ = [
    "ELU", "GELU", "GRU", "LSTM", "Attention", "AvgPool2d", "BatchNorm", "Buffer", "Conv1d", "Conv2d",
    "ConvTranspose2d", "Dropout", "Embedding", "Flatten", "GroupNorm", "LayerNorm", "LeakyReLU", "Linear",
    "MaxPool2d", "Module", "Parameter", "Pool", "Positions", "RMSNorm", "ReLU", "Sequential", "SiLU",
    "Sigmoid", "Softmax", "Tanh", "Upsample", "functional", "init",
]  # fmt: skip
