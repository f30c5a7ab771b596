"""A job's ranks, as each of them sees the others: their group, their devices and their shards."""
