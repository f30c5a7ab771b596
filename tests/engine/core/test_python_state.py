import argparse
import functools
import os
import weakref
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import lockgrad
from lockgrad import Tensor, compiling, nn, optim

GLOBAL = 1.0


@dataclass(slots=True)
class Slotted:
    value: float = 1.0


class Holder:
    shared = 1.0

    def __init__(self):
        self.value = self.weight_1 = np.float32(1)

    def method(self):
        return self.value

    def __getitem__(self, key):
        return self.value

    @property
    def computed(self):
        return self.value


def matched(record):
    match record:
        case Slotted(found):
            return found


def read_global():
    return GLOBAL


READS = [
    ("holder.method()", "holder.value = np.float32(2)"),
    ("holder.computed", "holder.value = 2"),
    ("holder[0]", "holder.value = 2"),
    ("bound()", "holder.value = 2"),
    ("partial()", "holder.value = 2"),
    ("holder.shared", "type(holder).shared = 2"),
    ("holder.shared", "type(holder).__base__.shared = 2"),
    ("holder.shared", "holder.shared = 2"),
    ("holder.method()", "holder.method = lambda: 2"),
    ("getattr(holder, 'later', 1)", "holder.later = 2"),
    ("getattr(holder, f'weight_{len(items)}')", "holder.weight_1 = 2"),
    ("sum(vars(namespace).values())", "namespace.value = 2"),
    ("slotted.value", "slotted.value = 2"),
    ("namespace.value", "namespace.value = 2"),
    ("options.value", "options.value = 2"),
    ("number", "number = 2"),
    ("globals()['number']", "number = 2"),
    ("items[0]", "items[0] = 2"),
    ("sum(items)", "items.append(1)"),
    ("nested[0]['key'][0].value", "holder.value = 2"),
    ("entries['key']", "entries['key'] = 2"),
    ("sum(entries.values())", "entries['other'] = 1"),
    ("len(members)", "members.add(2)"),
    ("float(array[0])", "array[0] = 2"),
    ("Tensor(array)", "array += 1"),
    ("int(os.environ.get('LOCKGRAD_TEST_VALUE', 1))", "setenv('LOCKGRAD_TEST_VALUE', '2')"),
    ("read_global()", "setitem(read_global.__globals__, 'GLOBAL', 2)"),
    ("cached().value", "cached().value = 2"),
    ("getattr(module, 'later', 1)", "module.later = 2"),
    ("reference().value", "holder.value = 2"),
    ("sum(view)", "entries['key'] = 2"),
    ("entries.get('key')", "entries['key'] = 2"),
    ("variable.get()", "variable.set(2)"),
    ("holder.__dict__['value']", "holder.value = 2"),
    ("matched(slotted)", "slotted.value = 2"),
    ("inner(Tensor(1.0))", "holder.value = 2"),
]


@pytest.mark.parametrize(("read", "change"), READS)
def test_a_value_that_changes_between_calls_takes_effect(read, change, monkeypatch):
    monkeypatch.setattr(Holder, "shared", 1.0)
    holder = type("Derived", (Holder,), {})()
    world = {
        "holder": holder,
        "bound": holder.method,
        "partial": functools.partial(Holder.method, holder),
        "slotted": Slotted(),
        "namespace": SimpleNamespace(value=1),
        "options": argparse.Namespace(value=1),
        "number": 1,
        "items": [1],
        "entries": {"key": 1},
        "members": {1},
        "array": np.ones(1),
        "nested": ({"key": [holder]},),
        "inner": lockgrad.compile(lambda x: x * holder.value),
        "np": np,
        "os": os,
        "Tensor": Tensor,
        "read_global": read_global,
        "setenv": monkeypatch.setenv,
        "setitem": monkeypatch.setitem,
    }
    world |= {
        "cached": functools.cache(lambda: Slotted()),
        "module": ModuleType("settings"),
        "matched": matched,
    }
    world |= {"reference": weakref.ref(holder), "view": world["entries"].values()}
    world |= {"variable": ContextVar("variable", default=1)}
    world["cached"](), world["variable"].set(1)
    function = lockgrad.compile(eval(f"lambda x: x * {read}", world), mode="graph")
    assert function(Tensor(3.0)).item() == 3
    exec(change, world)
    assert function(Tensor(3.0)).item() == 6


def test_a_closure_variable_that_changes_takes_effect():
    function = lockgrad.compile(lambda x: x * scale, mode="graph")
    for scale in (1, 2):
        assert function(Tensor(3.0)).item() == 3 * scale


def test_parameters_can_be_replaced_frozen_and_unfrozen():
    model = nn.Linear(1, 1, init="zeros")
    model.bias = nn.Parameter([0.0])
    optimizer = optim.SGD(model, lr=1.0)

    @lockgrad.compile
    def step():
        optimizer.zero_grad()
        (output := model(Tensor([1.0]))).backward()
        optimizer.step()
        return output

    for trains, weight in ((True, -1), (False, -1), (True, -2)):
        model.weight.requires_grad = trains
        step()
        assert model.weight.item() == weight
    model.weight = nn.Parameter([[10.0]])
    assert step().item() == 7


def test_state_that_the_step_does_not_read_causes_no_new_trace(monkeypatch):
    class Trainer:
        def __init__(self):
            self.model = nn.Sequential(nn.Linear(2, 2), nn.Dropout(), nn.BatchNorm(2))
            self.optimizer = optim.AdamW(self.model, grad_clip=optim.GlobalNorm(clip_norm=1.0))
            self.activation = "tanh"
            self.step, self.losses, self.state = 0, [], {"scale": 2.0, "epoch": 0}

        @lockgrad.compile(mode="graph")
        def train(self, x):
            loss = self.model(x).sum() * self.state["scale"] + sum(p.sum() for p in self.model.parameters())
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            return {"losses": getattr(loss, self.activation)() + self.state.get("scale")}

    traces, variant = [], compiling.Variant
    monkeypatch.setattr(compiling, "Variant", lambda *arguments: traces.append(1) or variant(*arguments))
    trainer = Trainer()
    for step in range(4):
        trainer.losses.append(trainer.train(np.random.rand(3, 2)))
        trainer.step = trainer.state["epoch"] = trainer.optimizer.learning_rate = step
        trainer.state["scale"] = float("2")
    assert len(traces) == 1
