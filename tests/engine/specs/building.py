"""Layers from the plain trees that a config holds, and batches to run them on."""

import numpy as np

import lockgrad
from lockgrad import Tensor
from lockgrad.expression import Expression
from lockgrad.specs import Field, Layer, Network
from lockgrad.specs.blocks import Case


def layer(tree):
    if isinstance(tree, str):
        return Layer.types[tree]()
    keys = {"with_" if key == "with" else key: value for key, value in tree.items() if key != "type"}
    keys |= {key: layers(keys[key]) for key in ("layers", "default") if key in keys}
    if "cases" in keys:
        keys["cases"] = tuple(
            Case(when=Expression(when), layers=layers(body)) for when, body in keys["cases"]
        )
    return Layer.types[tree["type"]](**keys)


def layers(trees):
    return tuple(map(layer, trees))


def linear(out, **keys):
    return {"type": "linear", "out": out, **keys}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def network(trees, batch, vocabs=None, **options):
    fields = {
        name: Field(array.shape, array.dtype, (vocabs or {}).get(name)) for name, array in batch.items()
    }
    lockgrad.seed(0)
    return Network(layers(trees), fields, **options)


def run(module, batch):
    return module(**{name: Tensor(array, name=name) for name, array in batch.items()}).numpy()
