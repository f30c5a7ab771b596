"""Random expressions at awkward shapes, with their gradients, in all three modes."""

import random

import numpy as np
import pytest

from lockgrad import concat, einsum, maximum, where
from lockgrad.core.functions import pad
from lockgrad.core.tensor import take
from lockgrad.core.tracing import switch
from lockgrad.nn import functional
from tests.modes import CPU_TARGETS, assert_modes_agree, normal, with_gradients

# One, primes, and the widths of vectors and tiles with their neighbours.
SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 15, 16, 17, 31, 33, 65, 131)
MOST_ELEMENTS = 60_000


class Expression:
    """Draws its ops as it runs, and the same ones in every run."""

    def __init__(self, seed, dtype):
        self.seed, self.dtype = seed, dtype
        choice = random.Random(seed)
        self.shape = [choice.choice(SIZES) for _ in range(choice.randint(1, 4))]
        while np.prod(self.shape) > MOST_ELEMENTS // 4:
            self.shape.remove(max(self.shape))

    def __call__(self, x):
        self.random, self.earlier = random.Random(self.seed), [x]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("move_")]
        for _ in range(self.random.randint(2, 9)):
            moved = self.random.choice(moves)(x if x.ndim else x.reshape(1))
            x = moved if moved.size <= MOST_ELEMENTS and moved.ndim <= 5 else x
            self.earlier.append(x)
        return x

    def fresh(self, *shape):
        return normal(*shape, seed=self.random.randrange(1000), dtype=self.dtype)

    def axis(self, x):
        return self.random.randrange(x.ndim)

    def partner(self, x):
        """An earlier value that broadcasts to `x`, or a new one."""
        fitting = [each for each in self.earlier if each.shape in (x.shape, x.shape[1:], (*x.shape[:-1], 1))]
        if fitting and self.random.random() < 0.7:
            return self.random.choice(fitting)
        return x * 0 + self.fresh(*(size if self.random.random() < 0.6 else 1 for size in x.shape))

    def move_unary(self, x):
        return self.random.choice([functional.tanh, functional.gelu, functional.sigmoid, functional.elu])(x)

    def move_binary(self, x):
        y = self.partner(x)
        return self.random.choice([lambda: x + y, lambda: x * y.tanh(), lambda: x / (1 + y * y)])()

    def move_choose(self, x):
        """The kinks lie where rounding cannot move them."""
        return where(self.fresh(*x.shape[-1:]) > 0, x, maximum(x.tanh(), -2))

    def move_reduce(self, x):
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        if self.random.random() < 0.3:
            ranks = np.random.default_rng(self.seed).permutation(x.size).reshape(x.shape).astype(self.dtype)
            reduced = (x.tanh() + 3 * ranks).max(axes, keepdims=True) / x.size
        else:
            reduced = x.mean(axes, keepdims=True)
        return self.random.choice([reduced, x - reduced.tanh() / 2, reduced.flatten()])

    def move_softmax(self, x):
        return x.softmax(self.axis(x)) + x

    def move_permute(self, x):
        return x.permute(self.random.sample(range(x.ndim), x.ndim))

    def move_reshape(self, x):
        return (
            x.reshape(self.random.sample(x.shape, x.ndim))
            if self.random.random() < 0.5
            else x.flatten(self.axis(x))
        )

    def move_slice(self, x):
        axis = self.axis(x)
        start, step = self.random.randrange(x.shape[axis]), self.random.choice([1, 1, 2, -1])
        return x[(slice(None),) * axis + (slice(start, None, step),)]

    def move_pad(self, x):
        return pad(x, [(self.random.randrange(3), self.random.randrange(2)) for _ in x.shape])

    def move_concat(self, x):
        return concat([x, x.sin()], self.axis(x))

    def move_take(self, x):
        return take(
            x, np.array([self.random.randrange(-1, len(x)) for _ in range(self.random.choice(SIZES))])
        )

    def move_matmul(self, x):
        return x @ (self.fresh(x.shape[-1], self.random.choice(SIZES)) / x.shape[-1] ** 0.5)

    def move_einsum(self, x):
        labels = "abcde"[: x.ndim]
        roles = {label: self.random.choice(["shared", "summed", "own"]) for label in labels}
        right = "".join(label.upper() if roles[label] == "own" else label for label in labels)
        sizes = dict(zip(labels + right, x.shape * 2, strict=True))
        kept = [label for label in sizes if roles[label.lower()] != "summed"]
        size = np.prod([sizes[label] for label in kept])
        if size > MOST_ELEMENTS:
            return x
        formula = f"{labels},{right}->{''.join(self.random.sample(kept, len(kept)))}"
        terms = np.prod([sizes[label] for label in labels if roles[label] == "summed"])
        return einsum(formula, x, x.cos()) / terms

    def move_branch(self, x):
        limit = self.random.choice([-2, 2])
        return switch([(lambda: x.tanh().mean() > limit, lambda: x.sin() * 2)], lambda: x)


def check(seed):
    expression = Expression(seed, np.float64 if seed % 4 == 0 else np.float32)
    x = normal(*expression.shape, seed=seed, dtype=expression.dtype)
    assert_modes_agree(with_gradients(expression), x, cpu_target=CPU_TARGETS[seed % len(CPU_TARGETS)])


@pytest.mark.parametrize("seed", range(90))
def test_the_modes_agree(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(90, 600))
def test_the_modes_agree_on_many_more(seed):
    check(seed)
