"""Tables: CSV, TSV, Parquet and JSON Lines. Only `keys`, `source` and `columns` load without pyarrow."""
