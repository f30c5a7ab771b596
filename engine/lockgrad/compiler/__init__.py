"""From a traced graph to a list of fused kernels: all that the back ends share.

`plan.py` runs the passes in order: `simplify`, `legalize`, `fusion`, `lowering`. `memory` then
packs the buffers that a back end's schedule leaves.
"""
