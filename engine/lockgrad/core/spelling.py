"""Errors that give lockgrad's spelling to someone who wrote PyTorch's.

There is one rule. Where a keyword or an attribute is unknown, the error offers the table's entry for it, or
else the nearest known name. Nothing is looked up until a call or an attribute has failed.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Collection
from types import FunctionType, ModuleType
from typing import Any, NoReturn

from lockgrad.core.tensor import Tensor
from lockgrad.errors import LockgradError
from lockgrad.messages import did_you_mean

# PyTorch's names, and what to write for them. Of several choices, the first that fits is offered: one that
# starts with a bare name fits where that name is known, and any other fits everywhere.
_SPELLINGS = {
    # Keywords
    "dim": "`axis` | `ndim`",
    "keepdim": "`keepdims`",
    "dim0 dim1": "`first` and `second`",
    "start_dim": "`start`",
    "input": "`x` | `output` | `logits` | `a`",
    "tensors": "`parts`",
    "size": "`shape` | `x.shape[AXIS]` for an axis, or `x.size` for the number of elements",
    "fill_value": "`value`",
    "split_size split_size_or_sections": "`sizes`",
    "ord": "`p`",
    "unbiased": "`correction=1` for the unbiased estimate",
    "requires_grad": "`lockgrad.Tensor(data, requires_grad=True)`",
    "outputs": "`output`",
    "retain_grad": "`lockgrad.grad`, which reaches computed tensors too",
    "create_graph gradient": "`lockgrad.grad(output, inputs, create_graph=True, grad_outputs=...)`",
    "in_features in_channels input_size": "`inputs`",
    "out_features out_channels": "`outputs`",
    "kernel_size": "`kernel`",
    "num_embeddings": "`vocab`",
    "embedding_dim": "`dim`",
    "num_features normalized_shape embed_dim num_channels": "`width` | `channels`",
    "num_heads": "`heads`",
    "num_groups": "`groups`",
    "num_classes": "`classes`",
    "hidden_size": "`hidden`",
    "num_layers": "`depth`",
    "negative_slope": "`slope`",
    "scale_factor": "`scale`",
    "attn_mask": "`mask`",
    "is_causal": "`causal`",
    "dropout_p": "`dropout`",
    "params": "`parameters`",
    "betas": "`beta1` and `beta2`",
    "eps": "`epsilon`",
    "alpha": "`rho`",
    "nesterov": "`use_nesterov` | `optim.Momentum(use_nesterov=True)`",
    "momentum": "`learning_rate` and `momentum` for `optim.Momentum`",
    "retain_graph inplace set_to_none batch_first stable sorted": "nothing: leave it out",
    "device cuda cpu": "`lockgrad.compile(function, device=...)`, which moves what it needs",
    # Tensors
    "view view_as": "`reshape`",
    "contiguous": "nothing: `reshape` takes any tensor",
    "to type": "`astype` | `lockgrad.compile(function, device=...)`, which moves what it needs",
    "float double long int bool": '`astype`, as in `x.astype("float32")`',
    "float32 float64 int32 int64 uint8": 'the type as text, such as `"float32"`',
    "numel nelement": "`size`",
    "ndimension": "`ndim`",
    "t mT": "`T` or `transpose(-2, -1)`",
    "expand expand_as": "`broadcast_to`",
    "repeat tile": "`lockgrad.concat` or `broadcast_to`",
    "chunk": "`split`",
    "flip": "`x[::-1]`",
    "index_select": "`x[ids]`",
    "masked_fill": "`x.where(~mask, value)`",
    "values indices amax": "`x.max(axis)` and `x.argmax(axis)`",
    "argmin": "`(-x).argmax(axis)`",
    "argsort": "`x.sort().indices`",
    "clip clamp_min clamp_max": "`x.clamp(min, max)`",
    "pow square": "`x ** exponent`",
    "matmul mm bmm dot": "`a @ b`",
    "isfinite isinf": "`x.abs() < math.inf` for the finite elements",
    "data": "`detach()` to read, and `assign` to write",
    "copy_ fill_ zero_ add_ sub_ mul_ div_ clamp_ normal_ uniform_": "`assign`",
    "requires_grad_": "`x.requires_grad = True`",
    "__setitem__": "`x.where(...)` or `x.scatter_add(...)` for a changed copy, or `x.assign(...)`",
    # Functions
    "tensor as_tensor from_numpy": "`Tensor`",
    "cat": "`concat`",
    "zeros_like ones_like full_like rand_like randn_like": "`lockgrad.zeros(x.shape, x.dtype)` and the like",
    "linspace eye": "a tensor of NumPy's, as in `lockgrad.Tensor(np.eye(3), 'float32')`",
    "nll_loss": "`cross_entropy`, which takes log-probabilities too",
    "manual_seed": "`seed`",
    "inference_mode": "`no_grad`",
    "autograd": "`grad`",
    "linalg": "`norm`",
    "scaled_dot_product_attention": "`attention`",
    # Modules and optimizers
    "register_buffer": "`self.NAME = nn.Buffer(...)`",
    "modules children": "`named_modules()`",
    "zero_grad": "`optimizer.zero_grad()`",
    "ModuleList ModuleDict ParameterList ParameterDict": "a plain list or dict",
    "BatchNorm1d BatchNorm2d": "`BatchNorm`",
    "max_pool2d avg_pool2d layer_norm group_norm rms_norm": "its layer in `nn`, such as `nn.MaxPool2d(2)(x)`",
    "AdaptiveAvgPool2d adaptive_avg_pool2d": "`nn.Pool()` for each channel's mean",
    "embedding": "`weight[ids]`",
    "normalize": "`x / x.norm(axis=1, keepdims=True)`",
    "MultiheadAttention": "`Attention`",
    "MSELoss": "`functional.mse_loss`",
    "L1Loss": "`functional.l1_loss`",
    "CrossEntropyLoss": "`functional.cross_entropy`",
    "BCEWithLogitsLoss BCELoss": "`functional.binary_cross_entropy_with_logits`, which takes logits",
    "utils": "the optimizer's `grad_clip=optim.GlobalNorm(...)` to clip gradients",
    "param_groups": "`learning_rate` or `groups`",
    "lr_scheduler": "`schedulers`",
    "StepLR": "`StepDecay`",
    "MultiStepLR": "`MultiStepDecay`",
    "ExponentialLR": "`ExponentialDecay`",
    "LambdaLR": "`LambdaDecay`",
    "CosineAnnealingLR": "`CosineAnnealingDecay`",
    "ReduceLROnPlateau": "`ReduceOnPlateau`",
}


class CallError(LockgradError, TypeError):
    """A public function was called with arguments that it does not take."""


def advice(name: str, known: Collection[str]) -> str | None:
    """What to write in place of an unknown name, among these known ones."""
    entries = (ours.split(" | ") for theirs, ours in _SPELLINGS.items() if name in theirs.split())
    for choice in next(entries, []):
        bare = re.match(r"`(\w+)(?![\w.[ ])", choice)
        if not bare or bare[1] in known:
            return f"for PyTorch's `{name}`, write {choice}"
    return did_you_mean(name, known)


def explain_mistakes(*namespaces: ModuleType) -> None:
    """Apply the rule to these modules, to the functions and classes in their `__all__`, and to methods."""
    classes: set[type] = set()
    for namespace in namespaces:
        vars(namespace)["__getattr__"] = functools.partial(_missing_from_module, namespace)
        for name in namespace.__all__:
            member = getattr(namespace, name)
            if isinstance(member, FunctionType):
                setattr(namespace, name, _explaining(member))
            elif isinstance(member, type) and not issubclass(member, Exception):
                classes.update(each for each in member.__mro__ if each.__module__.startswith("lockgrad."))
    for cls in classes:
        for name, member in list(vars(cls).items()):
            # A tensor's constructor runs at every op, and a module's `forward` is inspected.
            is_constructor = name == "__init__" and cls not in Tensor.__mro__
            is_method = not name.startswith("_") and name != "forward"
            if isinstance(member, FunctionType) and (is_constructor or is_method):
                setattr(cls, name, _explaining(member))
        if cls.__name__ in ("Tensor", "Module", "Optimizer"):
            cls.__getattr__ = _missing_from_object  # type: ignore[attr-defined]
    Tensor.size = property(lambda self: _Size(self.spec.size))  # type: ignore[assignment, method-assign]
    Tensor.__setitem__ = _refuse_item_assignment  # type: ignore[index]


@functools.cache
def _explaining(function: FunctionType) -> Callable[..., Any]:
    @functools.wraps(function)
    def explaining(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except TypeError:
            if problem := _call_problem(function, arguments, keywords):
                raise CallError(problem) from None
            raise

    home = vars(sys.modules[function.__module__])
    if home.get(function.__name__) is function:  # Pickle finds a function by its name there.
        home[function.__name__] = explaining
    return explaining


def _call_problem(function: FunctionType, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str | None:
    """What is wrong with a call's arguments, if it is they that raised a `TypeError`."""
    signature = inspect.signature(function)
    name = type(arguments[0]).__name__ if function.__name__ == "__init__" else function.__name__
    known = [each for each in signature.parameters if each != "self"]
    sizes = arguments[:1] if "value" in known else arguments
    if known[:1] == ["shape"] and sizes and all(isinstance(each, int) for each in sizes):
        example = f"{sizes}, value" if "value" in known else sizes
        return f"`{name}` takes its shape as one tuple, as in `{name}({example})`"
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        unknown = [key for key in keywords if key not in known]
        problem = f"has no argument `{unknown[0]}`" if unknown else f"cannot be called so: {error}"
        hints = [hint for key in unknown if (hint := advice(key, known))]
        return "; ".join([f"`{name}` {problem}", *(hints or [f"it takes ({', '.join(known)})"])])
    return None


def _missing_from_module(module: ModuleType, name: str) -> NoReturn:
    problem = f"module {module.__name__!r} has no attribute {name!r}"
    if name.startswith("_"):
        raise AttributeError(problem)
    is_method = callable(getattr(Tensor, name, None))
    hint = f"it is a method: write `x.{name}(...)`" if is_method else advice(name, module.__all__)
    raise AttributeError(f"{problem}; {hint}" if hint else problem)


def _missing_from_object(self: object, name: str) -> Any:
    if name.startswith("_") or hasattr(type(self), name):  # A property's own error stays as it is.
        return object.__getattribute__(self, name)
    problem = f"{type(self).__name__!r} object has no attribute {name!r}"
    hint = advice(name, [each for each in dir(self) if not each.startswith("_")])
    raise AttributeError(f"{problem}; {hint}" if hint else problem)


class _Size(int):
    """A tensor's number of elements, which PyTorch's users call as a method."""

    def __call__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise CallError(f"a tensor's `size` is no method; {advice('size', ())}")


def _refuse_item_assignment(self: Tensor, key: object, value: object) -> NoReturn:
    raise CallError(f"a part of a tensor cannot be assigned to; {advice('__setitem__', ())}")
