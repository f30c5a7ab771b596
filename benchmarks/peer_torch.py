"""A benchmark job in PyTorch, as a careful user would write it."""

import math

import torch
import torch.nn.functional as F
from jobs import case_value, expand
from torch import nn

ACTIVATIONS = {"relu": F.relu, "elu": F.elu, "gelu": F.gelu}
LOSSES = {
    "mean": lambda out, _: out.mean(),
    "mse": F.mse_loss,
    "cross_entropy": lambda out, label: F.cross_entropy(out.flatten(0, -2), label.flatten()),
}


class Net(nn.Module):
    """Builds its parameters during the first call."""

    def __init__(self, layers):
        super().__init__()
        self.layers, self.parts = expand(layers), nn.ModuleDict()

    def part(self, key, make):
        if str(key) not in self.parts:
            self.parts[str(key)] = make()
        return self.parts[str(key)]

    def forward(self, x, fields):
        named = dict(fields)
        for i, layer in enumerate(self.layers):
            x = self.apply_layer(i, layer, named[layer["input"]] if "input" in layer else x, named)
            named[layer.get("name")] = x
        return x

    def apply_layer(self, i, layer, x, named):
        kind, width = layer["type"], x.shape[-1]
        if kind == "linear":
            return self.part(i, lambda: nn.Linear(width, layer["out"], bias=layer.get("bias", True)))(x)
        if kind == "embedding":
            return self.part(
                i, lambda: nn.Embedding(layer["vocab"], layer["dim"], sparse=layer.get("sparse", False))
            )(x)
        if kind == "conv2d":
            options = {key: layer[key] for key in ("stride", "padding", "groups", "bias") if key in layer}
            conv = self.part(i, lambda: nn.Conv2d(x.shape[1], layer["out"], layer["kernel"], **options))
            return conv(x.contiguous(memory_format=torch.channels_last))
        if kind == "max_pool2d":
            return F.max_pool2d(x, layer["kernel"])
        if kind == "avg_pool2d":
            return F.avg_pool2d(x, layer["kernel"])
        if kind == "batch_norm":
            return self.part(i, lambda: nn.BatchNorm2d(x.shape[1]))(x)
        if kind == "lstm":
            return self.part(i, lambda: nn.LSTM(width, layer["hidden"], batch_first=True))(x)[0]
        if kind == "flatten":
            return x.flatten(1)
        if kind == "layer_norm":
            return self.part(i, lambda: nn.LayerNorm(width))(x)
        if kind == "positions":
            return x + self.part(i, lambda: nn.Embedding(x.shape[1], width)).weight
        if kind == "attention":
            qkv = self.part(i, lambda: nn.Linear(width, 3 * width))(x)
            q, k, v = qkv.unflatten(-1, (3, layer["heads"], -1)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=layer["causal"])
            return self.part(f"{i}out", lambda: nn.Linear(width, width))(mixed.transpose(1, 2).flatten(2))
        if kind == "residual":
            return x + self.part(i, lambda: Net(layer["layers"]))(x, named)
        if kind == "add":
            return x + named[layer["with"]]
        if kind == "dot":
            return (x * named[layer["with"]]).sum(-1)
        if kind == "switch":
            bodies = [case["layers"] for case in layer["cases"]] + [layer["default"]]
            if str(i) not in self.parts:
                for net in self.part(i, lambda: nn.ModuleList(map(Net, bodies))):
                    net(x, named)
            total = named["y"].sum()
            taken = next((k for k, case in enumerate(layer["cases"]) if total == case_value(case)), -1)
            return self.parts[str(i)][taken](x, named)
        return ACTIVATIONS[kind](x)


class Lamb:
    def __init__(self, params, lr):
        self.params, self.lr, self.t = params, lr, 0
        self.m, self.v = ([torch.zeros_like(p) for p in params] for _ in "mv")

    def zero_grad(self):
        for p in self.params:
            p.grad = None

    @torch.no_grad()
    def step(self):
        self.t += 1
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.params]
        torch._foreach_lerp_(self.m, grads, 0.1)
        torch._foreach_lerp_(self.v, torch._foreach_mul(grads, grads), 0.001)
        for p, m, v in zip(self.params, self.m, self.v, strict=True):
            r = m / (1 - 0.9**self.t) / (v.sqrt() / math.sqrt(1 - 0.999**self.t) + 1e-6) + 0.01 * p
            p.sub_(r * (p.norm() / r.norm()), alpha=self.lr)


def optimizer(spec, net, **options):
    params, lr = list(net.parameters()), spec["learning_rate"]
    if spec.get("lazy_mode"):
        return torch.optim.SparseAdam(params, lr)
    if spec["type"] == "lamb":
        return Lamb(params, lr)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[spec["type"]](
        params, lr, fused=True, **options
    )


def minimize(loss, opt, read=torch.Tensor.item):
    opt.zero_grad()
    loss.backward()
    opt.step()
    return read(loss)


def make_step(job, first, wrap=lambda f: f, read=torch.Tensor.item, **options):
    """`wrap` is applied to each loss function, and `read` to each loss. `options` are the optimizer's."""
    network = job["network"]
    if network.get("type") == "gan":
        g, d = Net(network["generator"]["layers"]), Net(network["discriminator"]["layers"])
        d(g(first["z"], {}), {})
        g_opt, d_opt = (optimizer(job["optimizer"], each, **options) for each in (g, d))
        d_loss = wrap(
            lambda b: F.softplus(-d(b["x"], {})).mean() + F.softplus(d(g(b["z"], {}).detach(), {})).mean()
        )
        g_loss = wrap(lambda b: F.softplus(-d(g(b["z"], {}), {})).mean())

        def step(batch):
            minimize(d_loss(batch), d_opt, read)
            return minimize(g_loss(batch), g_opt, read)
    else:
        net = Net(network["layers"])
        net(first.get("x"), first)
        opt = optimizer(job["optimizer"], net, **options)
        loss = wrap(lambda b: LOSSES[job["loss"]](net(b.get("x"), b), b.get("label")))

        def step(batch):
            return minimize(loss(batch), opt, read)

    return step


def build(job, batches, variant):
    torch.set_flush_denormal(True)
    batches = [{name: torch.from_numpy(array) for name, array in batch.items()} for batch in batches]
    step = make_step(job, batches[0], torch.compile if variant == "compile" else lambda f: f)
    return lambda steps: [step(batches[i % len(batches)]) for i in range(steps)]
