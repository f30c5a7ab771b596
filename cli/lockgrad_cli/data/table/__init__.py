"""Tables: CSV, TSV, Parquet and JSON Lines.

`formats` reads a file as blocks of cells. `survey` looks at the first cells of each column and picks a
parser for it. `parsed` runs the parsers over the file, once. `fitting` fits the `columns` on the
training rows, and `encoding` turns them into fields. pyarrow is imported only when a file is read.
"""
