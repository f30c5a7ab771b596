"""Small models of the benchmark's kinds, and a step that trains one."""

from lockgrad import nn, optim
from lockgrad.nn import functional


def training_step(model, optimizer=None, loss_function=functional.cross_entropy):
    optimizer = optimizer or optim.Adam(model)

    def step(x, y):
        loss = loss_function(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def mlp():
    return nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))


def cnn():
    stages = [
        (nn.Conv2d(inputs, outputs, 5), nn.ReLU(), nn.MaxPool2d(2)) for inputs, outputs in ((1, 16), (16, 32))
    ]
    return nn.Sequential(
        *stages[0], *stages[1], nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)
    )


class Block(nn.Module):
    def __init__(self, width, heads):
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Attention(width, heads, causal=True))
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        x = x + self.attend(x)
        return x + self.feed(x)


def gpt(depth, width=128, heads=4):
    blocks = [Block(width, heads) for _ in range(depth)]
    return nn.Sequential(nn.Embedding(65, width), nn.Positions(64, width), *blocks, nn.Linear(width, 65))
