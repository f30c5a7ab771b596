"""Tables: CSV, TSV, Parquet and JSON Lines.

`formats` reads a file as blocks of cells, once, and `parsed` keeps them in a `spill` file. A `survey` judges
each column by all its cells, and `parsers` picks a parser to suit it. `fitting` fits the `columns` on the
training rows, and `encoding` turns them into fields. pyarrow is imported only when a file is read.
"""
