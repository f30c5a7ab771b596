"""Data sources: from the user's files to named arrays, and the encoding that does the same for new data.

A source is a `Source` and its `Encoding`, in one module. Importing it here makes it a `type` of the config.
"""

from lockgrad_cli.data.arrays import Arrays, Synthetic
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.encoding import Encoding, NewData, Rows, Task
from lockgrad_cli.data.idx import Idx
from lockgrad_cli.data.images import Images
from lockgrad_cli.data.messages import Messages
from lockgrad_cli.data.source import Dataset, LoadOptions, Source, Split
from lockgrad_cli.data.table import Table
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.text import Text, TextEncoding
from lockgrad_cli.data.tokens import TokenEncoding

__all__ = [
    "Arrays",
    "Dataset",
    "Dialect",
    "Encoding",
    "Idx",
    "Images",
    "LoadOptions",
    "Messages",
    "NewData",
    "Rows",
    "Source",
    "Split",
    "Synthetic",
    "Table",
    "TableEncoding",
    "Task",
    "Text",
    "TextEncoding",
    "TokenEncoding",
]
