"""One step on many devices: a rewrite of its graph that gives each rank its share, and the collectives."""

from lockgrad.shard.partition import Partition
from lockgrad.shard.plan import Collective, LayerLayout, ShardingPlan
from lockgrad.shard.requests import ShardError
from lockgrad.shard.transfers import Machine

__all__ = ["Collective", "LayerLayout", "Machine", "Partition", "ShardError", "ShardingPlan"]
