"""One step on many devices: a rewrite of its graph that gives each rank its share, and the collectives."""

from lockgrad.shard.costs import Machine
from lockgrad.shard.partition import Partition
from lockgrad.shard.plan import Collective, LayerLayout, Plan
from lockgrad.shard.requests import ShardError

__all__ = ["Collective", "LayerLayout", "Machine", "Partition", "Plan", "ShardError"]
