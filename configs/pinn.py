"""The model of the `pinn` example."""

from math import pi

import lockgrad
from lockgrad import Tensor, nn


class Heat(nn.Module):
    """The temperature u(x, t) of a rod: u_t = u_xx / π², with u = sin(πx) at first and 0 at both ends."""

    def __init__(self, width: int) -> None:
        self.layers = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        return self.layers(lockgrad.concat([x, t], -1) * 2 - 1)

    def loss(self, x: Tensor, t: Tensor) -> dict[str, Tensor]:
        x.requires_grad = t.requires_grad = True
        u = self(x, t)
        # Each row of u depends on its own point alone, so the gradient of the sum holds every row's slope.
        u_x, u_t = lockgrad.grad(u.sum(), [x, t], create_graph=True)
        (u_xx,) = lockgrad.grad(u_x.sum(), [x], create_graph=True)
        equation = ((u_t - u_xx / pi**2) ** 2).mean()
        zero = lockgrad.zeros(x.shape)
        edges = ((self(x, zero) - (pi * x).sin()) ** 2 + self(zero, t) ** 2 + self(zero + 1, t) ** 2).mean()
        error = (u - (pi * x).sin() * (-t).exp()).abs().mean()  # from the exact solution; it is only logged
        return {"loss": equation + edges, "equation": equation, "edges": edges, "error": error}
