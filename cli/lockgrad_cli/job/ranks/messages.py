"""What passes between the process that started some ranks and each of them."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Call(NamedTuple):
    """To every rank: run `function(member, *arguments)`."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Stop(NamedTuple):
    """To every rank: act as if this signal had come."""

    signal_number: int


class Event(NamedTuple):
    """From rank 0: a call of its `Observer`."""

    method: str
    arguments: tuple[Any, ...]


class Result(NamedTuple):
    """From every rank: the call is over. Only rank 0 sends its value."""

    value: Any


class Failure(NamedTuple):
    """From one rank: the call has raised, and the ranks are of no more use."""

    error: BaseException
