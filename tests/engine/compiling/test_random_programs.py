"""Random small programs, run plainly and compiled, with random changes between their calls."""

import random

import numpy as np
import pytest

import lockgrad
from lockgrad import LockgradError, Tensor
from lockgrad.core.autograd import dense

WORLD = """
import numpy as np
import lockgrad
from lockgrad import Tensor, nn, optim

class Net(nn.Module):
    shift = 0.0

    def __init__(self):
        self.layers = [nn.Linear(3, 3), nn.Dropout(0.25)]
        self.gain, self.stash, self.flag = np.float32(1), None, False

    def scaled(self, x):
        return x * self.gain + self.shift

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.scaled(x).tanh()

lockgrad.seed(3)
net, free, idle, count = Net(), nn.Parameter([0.5, -1, 2]), nn.Parameter(1.0), nn.Buffer(0.0)
optimizers = [optim.Momentum(net, lr=0.1), optim.Adam([free], lr=0.1), optim.Adam([idle], lr=0.1)]
scale, table, settings, shared = 1.0, np.ones(3, np.float32), {"power": 1}, Tensor([1.0, 2, 3])
calls, history = 0, []
"""

# `h` is the running value, `x` an array, `t` a tensor, `rate` a float, and `optimizer` one of the three.
STATEMENTS = [
    "h = net(h)",
    "h = net.scaled(h) * free",
    "h = h * scale + rate",
    "h = h * float(table.sum()) / 3 + table",
    "h = h ** settings['power']",
    "h = h + shared * t",
    "h = h + lockgrad.rand((3,))",
    "h = h * 0.5 if net.flag else h + count",
    "h = h * free if (x * t).sum() > 0 else h - free",
    "count.assign(count + h.mean().detach())",
    "t.assign(t * 0.5 + 1)",
    "shared.assign(shared + 1)",
    "total = Tensor(0.0); total.assign(total + h.sum().detach()); h = h + total",
    "(h * free).mean().backward()",
    "(h * free).mean().backward(); optimizer.step()",
    "optimizer.zero_grad()",
    "optimizer.step()",
    "h = h + sum((each**2).mean() for each in net.parameters())",
]
# Each of these may be refused, alone or beside an `if`.
DOUBTFUL = [
    "net.stash = h.detach()",
    "net.stash = h.detach() if net.stash is None else net.stash.mean() + h.detach()",
    "net.flag = not net.flag",
    "net.eval()",
    "calls += 1; h = h * calls",
    "history.append(1); h = h * len(history)",
    "table[0] += 1",
    "print(x.shape, scale)",
]
CHANGES = [
    "scale += 0.5",
    "table[1] -= 0.5",
    "table = table * 2",
    "settings['power'] = 3 - settings['power']",
    "net.gain = np.float32(net.gain + 1)",
    "net.shift = 0.25",
    "Net.shift += 1",
    "net.flag = not net.flag",
    "net.train(not net.training)",
    "net.layers.append(nn.LeakyReLU(0.5))",
    "net.layers[0].bias = nn.Parameter([1.0, 0, 1])",
    "net.layers[0].weight.requires_grad ^= True",
    "shared = Tensor([3.0, 2, 1])",
    "count.assign(1)",
    "lockgrad.seed(9)",
    "optimizers[1].learning_rate = 0.5",
    "optimizers[0].momentum = 0.5",
    "optimizers[0].step()",
    "free.grad = None",
    "(free * 2).sum().backward()",
]


def observations(seed, wrap, capsys):
    """All that can be seen after each call of the program of this seed."""
    draw = random.Random(seed)
    body = draw.choices(STATEMENTS, k=draw.randint(2, 6))
    if seed % 3 == 0:
        body.insert(draw.randint(0, len(body)), draw.choice(DOUBTFUL))
    lines = ["def f(x, t, rate, optimizer):", "global calls", "h = t * x", *body, "return h"]
    exec(WORLD + "\n    ".join(lines), world := {"__name__": "program"})
    function, net, own = wrap(world["f"]), world["net"], Tensor([1.0, -1, 2])
    for call in range(8):
        for change in draw.sample(CHANGES, draw.choice([0, 0, 1, 2])):
            exec(change, world)
        x = np.random.default_rng(call).normal(size=(draw.choice([2, 2, 2, 4]), 3)).astype(np.float32)
        t = draw.choice([own, own, world["shared"]])
        result = function(x, t, draw.random(), draw.choice(world["optimizers"]))
        if draw.random() < 0.3 and "optimizer.step()" not in " ".join(body):
            (result * world["free"]).sum().backward()
        parameters = [*net.parameters(), world["free"]]
        # A parameter that only an untaken branch uses has zeros for a gradient, in place of None.
        gradients = [each.detach() * 0 if each.grad is None else dense(each.grad) for each in parameters]
        tensors = [result, own, world["shared"], world["count"], *parameters, *gradients]
        arrays = [each.numpy() for each in (*tensors, net.stash) if each is not None]
        yield (
            [*arrays, world["table"].copy()],
            (net.flag, net.training, world["calls"], capsys.readouterr().out),
        )


@pytest.mark.filterwarnings("ignore:.*compiled anew")
@pytest.mark.parametrize(
    ("mode", "seed"),
    [
        *(("graph", seed) for seed in range(120)),
        *(("eager", seed) for seed in range(120, 140)),
        *(("static", seed) for seed in range(140, 146)),
    ],
)
def test_a_compiled_program_does_what_the_plain_one_does_or_raises(mode, seed, capsys):
    expected = list(observations(seed, lambda function: function, capsys))
    found = observations(seed, lockgrad.compile(mode=mode), capsys)
    try:
        for (arrays, rest), (expected_arrays, expected_rest) in zip(found, expected, strict=True):
            assert rest == expected_rest
            for array, wanted in zip(arrays, expected_arrays, strict=True):
                np.testing.assert_allclose(array, wanted, rtol=1e-3, atol=1e-4, strict=True)
    except LockgradError:
        if seed % 3 or mode == "eager":
            raise
