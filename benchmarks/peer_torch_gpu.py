"""A benchmark job in PyTorch on a GPU. The batches lie there, and the losses come back at the end."""

import torch
from peer_torch import make_step

WARM_UP_STEPS = 3


def captured(step, batches):
    """A graph of the whole step for each batch, which saves copying it and fixes its branch."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for batch in batches * WARM_UP_STEPS:
            step(batch)
    torch.cuda.current_stream().wait_stream(side)
    graphs = {}
    for batch in batches:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            graphs[id(batch)] = graph, step(batch)

    def replay(batch):
        graph, loss = graphs[id(batch)]
        graph.replay()
        return loss.clone()

    return replay


def build(job, batches, variant):
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    # `y` picks a branch in Python, so it stays on the host.
    batches = [
        {name: torch.from_numpy(array).to("cpu" if name == "y" else "cuda") for name, array in batch.items()}
        for batch in batches
    ]
    with torch.device("cuda"):
        step = make_step(job, batches[0], read=torch.Tensor.detach, capturable=variant == "graphs")
    if variant == "graphs":
        step = captured(step, batches)
    return lambda steps: torch.stack([step(batches[i % len(batches)]) for i in range(steps)]).tolist()
