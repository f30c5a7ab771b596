"""The model of the `vae` example."""

import lockgrad
from lockgrad import Tensor, nn
from lockgrad.nn.functional import binary_cross_entropy_with_logits

PIXELS = 64


class Vae(nn.Module):
    def __init__(self, width: int, latent: int) -> None:
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(PIXELS, width), nn.ReLU())
        self.mean, self.log_variance = nn.Linear(width, latent), nn.Linear(width, latent)
        self.decoder = nn.Sequential(nn.Linear(latent, width), nn.ReLU(), nn.Linear(width, PIXELS))
        self.noise = latent

    def forward(self, x: Tensor) -> Tensor:
        """What `trainer predict` gives: the picture, rebuilt from its code."""
        return self.sample(self.mean(self.encoder(x)))

    def sample(self, noise: Tensor) -> Tensor:
        """What `trainer sample` gives, from standard normal noise that is `self.noise` wide."""
        return self.decoder(noise).sigmoid().reshape(-1, 1, 8, 8)

    def loss(self, x: Tensor) -> dict[str, Tensor]:
        """Training minimizes `loss`. The other entries are logged, and validated as `val_NAME`."""
        hidden = self.encoder(x)
        mean, log_variance = self.mean(hidden), self.log_variance(hidden)
        code = mean + (log_variance / 2).exp() * lockgrad.randn(mean.shape)
        reconstruction = PIXELS * binary_cross_entropy_with_logits(self.decoder(code), x.flatten(1))
        kl = (mean**2 + log_variance.exp() - log_variance - 1).sum(-1).mean() / 2
        return {"loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}
