"""Where each of the user's columns lies among the encoded fields."""

from typing import NamedTuple

from lockgrad_cli.data.arrays import ArraysEncoding
from lockgrad_cli.data.encoding import Array, Encoding, Fields
from lockgrad_cli.data.table.encoding import TableEncoding


class InputColumn(NamedTuple):
    """All that one of the user's columns is encoded as, such as a category's one-hot values."""

    name: str
    field: str
    place: slice | None = None
    """Its part of the field's second axis, unless it has the field to itself."""
    companions: tuple[str, ...] = ()
    """Other fields that are all its own, such as the mask of its tokens."""

    def of(self, fields: Fields) -> Array:
        """A view of the column's values."""
        return fields[self.field] if self.place is None else fields[self.field][:, self.place]


def input_columns(encoding: Encoding) -> list[InputColumn]:
    """The inputs of a table, or of arrays, where each column of a matrix of floats is one. Else none."""
    if isinstance(encoding, TableEncoding) and (tokens := encoding.tokens):
        # The texts of a pair are cut to fit together, so neither has tokens of its own.
        return [InputColumn(" + ".join(tokens.names), tokens.fields[0], None, (*tokens.fields[1:],))]
    if isinstance(encoding, TableEncoding):
        features = [InputColumn(column.name, "x", place) for column, place in encoding.places()]
        names = [column.name for column in encoding.ids] + [column.name for column in encoding.texts]
        return features + [InputColumn(name, name) for name in names]
    if not isinstance(encoding, ArraysEncoding) or encoding.prebatched or encoding.masks:
        return []
    columns = []
    for name in encoding.inputs:
        info = encoding.fields[name]
        if len(info.shape) == 1 and info.shape[0] > 1 and info.dtype.startswith("float"):
            columns += [
                InputColumn(f"{name}_{at + 1}", name, slice(at, at + 1)) for at in range(info.shape[0])
            ]
        else:
            columns.append(InputColumn(name, name))
    return columns
