import pickle
import re

import pytest

import lockgrad
from lockgrad import LockgradError, Tensor, nn, optim

X = Tensor([[1.0, 2.0]])


@pytest.mark.parametrize(
    ("mistake", "ours"),
    [
        (
            lambda: X.sum(dim=0, keepdim=True),
            "`axis`; for PyTorch's `keepdim`, write `keepdims`",
        ),
        (lambda: X.softmax(dim=0), "write `axis`"),
        (lambda: lockgrad.concat([X], dim=0), "write `axis`"),
        (lambda: X.std(unbiased=True), "write `correction=1`"),
        (lambda: lockgrad.zeros(3), "`zeros((3,))`"),
        (lambda: lockgrad.randn(2, 3, 4, 5), "`randn((2, 3, 4, 5))`"),
        (lambda: lockgrad.full(2, 1.0), "`full((2,), value)`"),
        (lambda: lockgrad.arange(1, 5), "it takes (count)"),
        (lambda: X.size(0), "`x.shape[AXIS]`"),
        (lambda: X.__setitem__(0, 1), "`x.where(...)`"),
        (lambda: X.sum().backward(create_graph=True), "`lockgrad.grad("),
        (lambda: nn.Conv2d(1, 1, kernel_size=3), "write `kernel`"),
        (lambda: nn.LayerNorm(2, eps=0.1), "write `epsilon`"),
        (lambda: optim.AdamW([], betas=(0.9, 0.99)), "`AdamW` has no argument `betas`; for PyTorch's"),
        (lambda: optim.Adam([], betas=(0.9, 0.99)), "`beta1` and `beta2`"),
        (lambda: optim.SGD([], momentum=0.9), "`optim.Momentum`"),
        (lambda: X.sum(axes=0), "did you mean `axis`?"),
    ],
)
def test_a_call_in_pytorchs_spelling_is_given_ours(mistake, ours):
    with pytest.raises(TypeError, match=re.escape(ours)) as caught:
        mistake()
    assert isinstance(caught.value, LockgradError)


@pytest.mark.parametrize(
    ("owner", "name", "ours"),
    [
        (X, "view", "write `reshape`"),
        (X, "requires_grad_", "`x.requires_grad = True`"),
        (X, "to", "write `astype`"),
        (nn.Tanh(), "to", "device="),
        (nn.functional, "max_pool2d", "`nn.MaxPool2d(2)(x)`"),
        (lockgrad, "cat", "write `concat`"),
        (lockgrad, "exp", "write `x.exp(...)`"),
        (nn, "CrossEntropyLoss", "`functional.cross_entropy`"),
        (optim, "RMSprop", "did you mean `RMSProp`?"),
        (optim.schedulers, "StepLR", "write `StepDecay`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_in_pytorchs_spelling_is_given_ours(owner, name, ours):
    with pytest.raises(AttributeError, match=re.escape(ours)):
        getattr(owner, name)


def test_other_errors_stay_as_they_are():
    class Model(nn.Module):
        @property
        def width(self):
            return "text".width

    with pytest.raises(AttributeError, match="'str' object"):
        _ = Model().width
    with pytest.raises(TypeError, match="not supported between"):
        X.unsqueeze("first")


@pytest.mark.parametrize("function", [lockgrad.concat, nn.functional.relu, nn.functional.pad, Tensor.sort])
def test_a_public_function_still_pickles(function):
    assert pickle.loads(pickle.dumps(function)) is function


def test_the_first_argument_of_upsample_is_the_size_as_in_pytorch():
    assert nn.Upsample(3)(lockgrad.ones((1, 1, 2, 2))).shape == (1, 1, 3, 3)


def test_pytorchs_mark_of_an_ignored_label_is_explained():
    with pytest.raises(IndexError, match="ignore_index=-100"):
        nn.functional.cross_entropy(X, Tensor([-100]))
