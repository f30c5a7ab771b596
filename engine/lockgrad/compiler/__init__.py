"""From a traced graph to a list of fused kernels: all that the back ends share.

`plan.make_plan` runs the passes in order: `simplify` with `convolutions`, `hoisting`, `tokens`,
`attention`, `legalize`, `recompute`, `fusion`, `lowering`.
"""
