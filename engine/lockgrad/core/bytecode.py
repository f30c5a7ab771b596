"""The names that a piece of Python code can look up, read from its bytecode."""

import dis
from dataclasses import dataclass, field
from types import CodeType


@dataclass
class Names:
    """Names as some code uses them. An attribute's name starts with a dot; a variable's does not."""

    used: set[str] = field(default_factory=set)
    """Those that are read, set or deleted, other than in the two ways below."""
    called: set[str] = field(default_factory=set)
    """Those that are called as methods. So `optimizer.step()` says nothing of a counter called `step`."""
    indexed: dict[str, set[str]] = field(default_factory=dict)
    """Those that are indexed by a constant, as in `settings["rate"]`, with those constants."""
    globals: set[str] = field(default_factory=set)
    imports: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, code: CodeType) -> "Names":
        names, instructions = cls(), list(dis.get_instructions(code))
        for at, instruction in enumerate(instructions):
            names._add(instruction, _constant_index(instructions[at + 1 : at + 4]))
        return names

    def absorb(self, other: "Names") -> None:
        self.used |= other.used
        self.called |= other.called
        for name, keys in other.indexed.items():
            self.indexed.setdefault(name, set()).update(keys)

    def names_attribute(self, name: str, value: object) -> bool:
        """Whether the code may read or set an attribute of this name that holds this value."""
        return name in self.used or name in self.indexed or (name in self.called and callable(value))

    def names_entry(self, name: str, key: object) -> bool:
        """Whether the code may read or set this entry of the dict that it knows by this name."""
        return name in self.used or name in self.called or key in self.indexed.get(name, (key,))

    def _add(self, instruction: dis.Instruction, index: str | None) -> None:
        kind, name = instruction.opname, instruction.argval
        if kind == "IMPORT_NAME":
            self.imports.add(name)
        elif kind == "MATCH_CLASS":
            self.used.add(".__match_args__")
        elif kind == "LOAD_METHOD" or (kind == "LOAD_ATTR" and "NULL|self" in instruction.argrepr):
            self.called.add(f".{name}")
        elif kind.endswith(("_ATTR", "IMPORT_FROM", "_GLOBAL", "_DEREF")):
            if kind.endswith("_GLOBAL"):
                self.globals.add(name)
            spelling = name if kind.endswith(("_GLOBAL", "_DEREF")) else f".{name}"
            if index is not None and name != "__dict__":
                self.indexed.setdefault(spelling, set()).add(index)
            else:
                self.used.add(spelling)


def _constant_index(following: list[dis.Instruction]) -> str | None:
    """The string, if these instructions do `["string"]` or `.get("string", ...)` to the value before them."""
    is_get = bool(following) and following[0].argval == "get"
    match following[1:] if is_get else following[:2]:
        case [key, last] if key.opname == "LOAD_CONST" and isinstance(key.argval, str):
            ends = ("PRECALL", "CALL", "LOAD_CONST") if is_get else ("BINARY_SUBSCR", "[]")
            return key.argval if last.opname in ends or last.argrepr in ends else None
    return None
