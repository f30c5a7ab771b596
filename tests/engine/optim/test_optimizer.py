"""What holds for every optimizer. The reference cases check each rule's numbers."""

import pickle

import numpy as np
import pytest

import lockgrad
from lockgrad import nn, optim
from lockgrad.errors import ArgumentError, ShapeError
from tests.modes import MODES, as_step, assert_close, assert_same_bits, named, normal, schedule_of

every_optimizer = pytest.mark.parametrize("kind", optim.Optimizer.types.values())
IDS = np.array([[3, 3, 3, 0, 8], [1, 8, 8, 1, 2], [0, 0, 0, 0, 0]])


def table_step(table, optimizer):
    def step(ids):
        loss = ((table(ids) - 0.5) ** 2).sum() + table(ids[:2]).sum()
        loss.backward()
        optimizer.step()
        return loss

    return step


def trained_table(kind, mode, sparse, **arguments):
    lockgrad.seed(0)
    table = nn.Embedding(9, 19, sparse=sparse)
    optimizer = kind(table, lr=0.05, **arguments)
    as_step(table_step(table, optimizer), mode=mode).many(named([IDS]))
    return [table.weight.numpy(), *(tensor.numpy() for tensor in optimizer.state_dict().values())]


@every_optimizer
@pytest.mark.parametrize("clip", [None, optim.GlobalNorm(clip_norm=2), optim.Value(max=1.5)])
def test_a_sparse_gradient_gives_the_dense_result(kind, clip):
    decay = {"weight_decay": 0.1} if isinstance(clip, optim.Value) and kind is not optim.Lamb else {}
    eager, graph, static = (trained_table(kind, mode, True, grad_clip=clip, **decay) for mode in MODES)
    assert_close(eager, trained_table(kind, "eager", False, grad_clip=clip, **decay))
    assert_same_bits(graph, eager)
    assert_close(static, eager)


@pytest.mark.parametrize("mode", MODES)
def test_lazy_mode_leaves_other_rows_and_the_tables_memory_alone(mode):
    table = nn.Embedding(9, 4, sparse=True)
    step = as_step(table_step(table, optim.AdamW(table, lazy_mode=True)), mode=mode)
    step(**named([IDS[0]]))
    before, memory = table.weight.numpy(), table.weight.array
    step(**named([IDS[1]]))
    assert np.flatnonzero((table.weight.numpy() != before).any(1)).tolist() == [1, 2, 8]
    assert table.weight.array is memory


def sparse_schedule(kind, vocab, **arguments):
    table = nn.Embedding(vocab, 32, sparse=True)
    return schedule_of(table_step(table, kind(table, **arguments)), np.zeros(256, int))


@every_optimizer
def test_static_mode_holds_no_table_sized_gradient(kind):
    schedule = sparse_schedule(kind, 10**6, grad_clip=optim.GlobalNorm(clip_norm=1))
    assert schedule.arena_size < 10**6 * 32 * 4 / 10


@pytest.mark.parametrize(
    ("kind", "arguments"), [(optim.SGD, {}), (optim.Adagrad, {}), (optim.AdamW, {"lazy_mode": True})]
)
def test_the_work_of_a_row_wise_update_does_not_depend_on_the_vocabulary(kind, arguments):
    small, large = (sparse_schedule(kind, vocab, **arguments) for vocab in (10**6, 10**7))
    assert (large.arena_size, large.cycles) == (small.arena_size, small.cycles)


@pytest.mark.parametrize(("kind", "key"), [(optim.SGD, "weight_decay"), (optim.Lamb, "lamb_weight_decay")])
def test_no_decay_spares_parameters_by_name_and_frozen_ones_stay(kind, key):
    layer = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    layer.layers[1].weight.requires_grad = False
    before = {name: tensor.tolist() for name, tensor in layer.state_dict().items()}
    kind(layer, lr=0.1, no_decay=("*.bias",), **{key: 0.5}).step()
    assert [name for name, tensor in layer.state_dict().items() if tensor.tolist() != before[name]] == [
        "0.weight"
    ]


@every_optimizer
def test_an_optimizer_goes_on_from_a_copy_of_its_state(kind):
    def take_step(weight, optimizer):
        optimizer.zero_grad()
        (weight**2).sum().backward()
        optimizer.step()

    first = nn.Parameter(normal(5))
    optimizer = kind([first], lr=0.1)
    take_step(first, optimizer)
    second = nn.Parameter(first.numpy())
    copy = optimizer.over([second])
    for name, tensor in copy.named_tensors().items():
        tensor.assign(optimizer.state_dict()[name])
    take_step(first, optimizer)
    take_step(second, copy)
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize("arguments", [{"lr": -1}, {"beta1": 1.0}, {"epsilon": float("nan")}])
def test_bad_arguments_are_refused_without_a_config(arguments):
    with pytest.raises(ArgumentError, match="must be"):
        optim.Adam([], **arguments)


def descend(optimizer, *weights):
    optimizer.zero_grad()
    sum((weight**2).sum() for weight in weights).backward()
    optimizer.step()


@every_optimizer
def test_a_parameter_trains_only_while_it_is_not_frozen_as_if_it_had_an_optimizer_to_itself(kind):
    steady, late, alone = (nn.Parameter(np.float32([1, -2, 3])) for _ in range(3))
    late.requires_grad = False
    shared, own = kind({"steady": steady, "late": late}, lr=0.1), kind([alone], lr=0.1)
    descend(shared, steady, late)
    assert not [name for name in shared.named_tensors() if name.startswith("late")]
    for trains in (False, True, True, False, True):
        late.requires_grad = trains
        descend(shared, steady, late)
        if trains:
            descend(own, alone)
        assert late.tolist() == alone.tolist()
    assert late.tolist() != [1, -2, 3]


class Scaled(nn.Module):
    def __init__(self):
        self.bias, self.body = nn.Parameter(normal(2)), nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))


BIASES = {"bias", "body.0.bias", "body.1.bias"}


@pytest.mark.parametrize("given", [lambda model: model, nn.Module.named_parameters, nn.Module.parameters])
@pytest.mark.parametrize(
    ("no_decay", "spared"),
    [
        ("*.bias", BIASES),
        (["bias"], BIASES),
        (["body.1", "body.0.bias"], {"body.1.weight", "body.1.bias", "body.0.bias"}),
    ],
)
def test_no_decay_takes_names_and_patterns_however_the_parameters_are_given(given, no_decay, spared):
    model = Scaled()
    before = {name: each.tolist() for name, each in model.named_parameters().items()}
    optim.AdamW(given(model), lr=0.1, no_decay=no_decay).step()
    assert {
        name for name, each in model.named_parameters().items() if each.tolist() == before[name]
    } == spared


def test_a_no_decay_pattern_that_picks_nothing_is_refused():
    with pytest.raises(ArgumentError, match=r"no_decay\.1: .* `bais`; did you mean `bias`"):
        optim.AdamW(Scaled(), no_decay=["body", "bais"])


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        (optim.AdamW, "weight_decay", 0.5),
        (optim.AdamW, "no_decay", "w"),
        (optim.Adam, "lr", 0.5),
        (optim.Adam, "beta1", 0.1),
        (optim.Adam, "amsgrad", True),
        (optim.RMSProp, "momentum", 0.5),
        (optim.SGD, "grad_clip", optim.Value(max=0.1)),
    ],
)
def test_an_argument_that_is_set_later_takes_effect(kind, key, value):
    first, second = (nn.Parameter(np.float32([1, -2, 3])) for _ in range(2))
    made, changed = kind({"w": first}, **{key: value}), kind({"w": second})
    setattr(changed, key, value)
    for _ in range(3):
        descend(made, first)
        descend(changed, second)
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("beta1", 2, "must be below 1"),
        ("betas", (0.5, 0.9), "did you mean `beta"),
        ("no_decay", "b", "matches"),
    ],
)
def test_a_bad_change_is_refused_and_changes_nothing(key, value, words):
    optimizer = optim.Adam({"w": nn.Parameter(normal(2))})
    with pytest.raises(ArgumentError, match=words):
        setattr(optimizer, key, value)
    assert optimizer == optim.Adam()


def stepped(model, optimizer, count):
    for _ in range(count):
        optimizer.zero_grad()
        (model(np.float32([[1, 2], [3, -1]])) ** 2).sum().backward()
        optimizer.step()
    return [parameter.numpy() for parameter in model.parameters()]


@every_optimizer
def test_a_state_dict_or_a_pickle_goes_on_bit_for_bit(kind):
    model = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 1))
    late, early = model.layers[0].weight, model.layers[0].bias
    late.requires_grad = False
    optimizer = kind(model, lr=0.1)
    stepped(model, optimizer, 2)
    optimizer.lr, early.requires_grad = 0.05, False
    stepped(model, optimizer, 1)
    weights, state = model.state_dict(), {name: x.numpy() for name, x in optimizer.state_dict().items()}
    late.requires_grad = early.requires_grad = True
    pickled = pickle.dumps((model, optimizer))
    expected = stepped(model, optimizer, 2)

    assert_same_bits(stepped(*pickle.loads(pickled), 2), expected)
    for loaded in (optimizer, kind(model)):
        model.load_state_dict(weights)
        loaded.load_state_dict(state)
        assert_same_bits(stepped(model, loaded, 2), expected)


def test_another_optimizers_state_is_refused_and_changes_nothing():
    model = nn.Linear(2, 1)
    optimizer = optim.Adam(model, lr=0.5)
    for other, message in (
        (optim.Momentum(model), "lack `weight.mean`"),
        (optim.Adam(model, amsgrad=True), "have `weight.largest_square`"),
        (optim.Adam(nn.Linear(3, 1)), r"\[3, 1\] to `weight.mean`"),
    ):
        with pytest.raises(ShapeError, match=message):
            optimizer.load_state_dict(other.state_dict())
    assert optimizer.learning_rate == 0.5
