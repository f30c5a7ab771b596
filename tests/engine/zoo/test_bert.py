"""The last layer of an encoder, which computes only the first token."""

import math

import numpy as np
import pytest

from lockgrad import Tensor, seed
from lockgrad.ir.dtypes import FLOAT32, Spec
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.step import Step
from lockgrad.zoo import lora
from lockgrad.zoo.bert import Design, Layer
from lockgrad.zoo.family import Settings
from tests.modes import normal

WIDTH, HEADS = 24, 3


@pytest.fixture
def layer():
    seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 10, "num_attention_heads": HEADS}
    counts = {"vocab_size": 5, "max_position_embeddings": 9, "num_hidden_layers": 1}
    return Layer(Design.of_bert(Settings({"hidden_act": "gelu", **sizes, **counts}))).eval()


def test_the_first_token_alone_is_as_among_the_others_with_adapters_too(layer):
    lora.adapt(layer, ["key", "value"], rank=2, alpha=3)
    for number, each in enumerate((layer.key, layer.value)):
        each.lora_up.assign(normal(2, WIDTH, seed=number))
    x, seen = Tensor(normal(2, 7, WIDTH)), Tensor(np.arange(7) < np.reshape([7, 4], (2, 1, 1, 1)))

    def results(first_only):
        for each in layer.parameters():
            each.grad = None
        first = layer(x, seen, first_only)[:, 0]
        (first * normal(2, WIDTH, seed=5)).sum().backward()
        return [first.numpy(), *(each.grad.numpy() for each in layer.parameters())]

    for alone, among_others in zip(results(True), results(False), strict=True):
        np.testing.assert_allclose(alone, among_others, rtol=1e-4, atol=1e-5)


def test_the_other_tokens_go_through_no_weights(layer):
    def multiplications(length):
        seen = Tensor(np.ones(length, bool))
        step = Step(lambda x: {"first": layer(x, seen, first_only=True)})
        products = (
            x for x in step.trace(x=Spec((1, length, WIDTH), FLOAT32)).nodes if isinstance(x.op, Einsum)
        )
        return sum(math.prod(x.op.sizes(*(each.shape for each in x.inputs)).values()) for x in products)

    assert multiplications(9) - multiplications(8) == 2 * HEADS * (WIDTH + 1)
