"""The model of the `python` example."""

from lockgrad import Tensor, nn


class Reader(nn.Module):
    """Reads a digit, and takes a second look at a batch that it is unsure of."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Parameters are named by their attribute paths, such as `stem.weight`.
        self.stem = nn.Linear(64, width)
        self.second_look = nn.Linear(width, width)
        self.head = nn.Linear(width, 10)

    def forward(self, x: Tensor) -> Tensor:
        """Each argument is the data's field of that name."""
        hidden = self.stem(x.flatten(1)).relu()
        confidence = self.head(hidden).softmax().max(-1).mean()
        # An `if` on a tensor is compiled with the rest, and decided anew at each step.
        if confidence < 0.95:
            hidden = hidden + self.second_look(hidden).tanh()
        return self.head(hidden)
