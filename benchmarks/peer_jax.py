"""A benchmark job in JAX: the whole step under jit with donated state, or many steps under scan."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jobs import case_value, expand

ACTIVATIONS = {"relu": jax.nn.relu, "elu": jax.nn.elu, "gelu": lambda x: jax.nn.gelu(x, approximate=False)}
LOSSES = {
    "mean": lambda out, _: out.mean(),
    "mse": lambda out, label: jnp.mean((out - label) ** 2),
    "cross_entropy": lambda out, label: optax.softmax_cross_entropy_with_integer_labels(out, label).mean(),
}
POOLS = {"max_pool2d": jnp.max, "avg_pool2d": jnp.mean}
CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")
rng = np.random.default_rng(0)


def lstm(projected, recurrent):
    """The inputs of all time steps are projected at once, outside the loop."""

    def cell(state, gates):
        i, f, g, o = jnp.split(gates + state[0] @ recurrent, 4, axis=-1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    zeros = jnp.zeros((len(projected), len(recurrent)))
    return lax.scan(cell, (zeros, zeros), projected.swapaxes(0, 1))[1].swapaxes(0, 1)


def forward(layers, params, x, named, path=""):
    """Adds each missing parameter to `params`, so a first abstract call initializes it."""

    def param(name, shape, scale=0.0, mean=0.0):
        if key + name not in params:
            params[key + name] = mean + scale * rng.standard_normal(shape, dtype=np.float32)
        return params[key + name]

    def linear(name, x, out, bias=True):
        y = x @ param(name + "w", (x.shape[-1], out), x.shape[-1] ** -0.5)
        return y + param(name + "b", (out,)) if bias else y

    named = dict(named)
    for i, layer in enumerate(expand(layers)):
        key, kind = f"{path}{i}.", layer["type"]
        x = named[layer["input"]] if "input" in layer else x
        if kind == "linear":
            x = linear("", x, layer["out"], layer.get("bias", True))
        elif kind == "embedding":
            x = jnp.asarray(param("w", (layer["vocab"], layer["dim"]), 0.1))[x]
        elif kind == "conv2d":
            x = x.transpose(0, 2, 3, 1) if key == "0." else x
            groups, stride, padding = layer.get("groups", 1), layer.get("stride", 1), layer.get("padding", 0)
            w = param("w", (layer["kernel"], layer["kernel"], x.shape[-1] // groups, layer["out"]), 0.05)
            x = lax.conv_general_dilated(
                x,
                w,
                (stride, stride),
                [(padding, padding)] * 2,
                dimension_numbers=CHANNELS_LAST,
                feature_group_count=groups,
            )
            x = x + param("b", (layer["out"],)) if layer.get("bias", True) else x
        elif kind in POOLS:
            k, (n, h, w, c) = layer["kernel"], x.shape
            x = POOLS[kind](x[:, : h // k * k, : w // k * k].reshape(n, h // k, k, w // k, k, c), (2, 4))
        elif kind == "batch_norm":
            x = jax.nn.standardize(x, (0, 1, 2)) * param("w", x.shape[-1:], mean=1.0) + param(
                "b", x.shape[-1:]
            )
        elif kind == "lstm":
            hidden = layer["hidden"]
            x = lstm(linear("in", x, 4 * hidden), param("w", (hidden, 4 * hidden), hidden**-0.5))
        elif kind == "flatten":
            x = x.reshape(len(x), -1)
        elif kind == "layer_norm":
            x = jax.nn.standardize(x) * param("w", x.shape[-1:], mean=1.0) + param("b", x.shape[-1:])
        elif kind == "positions":
            x = x + param("w", x.shape[1:], 0.1)
        elif kind == "attention":
            qkv = linear("qkv", x, 3 * x.shape[-1]).reshape(*x.shape[:2], 3, layer["heads"], -1)
            mixed = jax.nn.dot_product_attention(*(qkv[:, :, j] for j in range(3)), is_causal=layer["causal"])
            x = linear("out", mixed.reshape(x.shape), x.shape[-1])
        elif kind == "residual":
            x = x + forward(layer["layers"], params, x, named, key)
        elif kind == "add":
            x = x + named[layer["with"]]
        elif kind == "switch":
            bodies = [case["layers"] for case in layer["cases"]] + [layer["default"]]
            taken = jnp.array(
                [named["y"].sum() == case_value(case) for case in layer["cases"]] + [True]
            ).argmax()
            branches = [
                lambda x, b=b, at=f"{key}{k}.": forward(b, params, x, named, at) for k, b in enumerate(bodies)
            ]
            x = lax.switch(taken, branches, x)
        else:
            x = ACTIVATIONS[kind](x)
        named[layer.get("name")] = x
    return x


def initial(layers, x, fields):
    params = {}
    jax.eval_shape(lambda x: forward(layers, params, x, fields), x)
    return jax.device_put(params)


def minimize(opt, loss, params, moments):
    value, grads = jax.value_and_grad(loss)(params)
    updates, moments = opt.update(grads, moments, params)
    return (optax.apply_updates(params, updates), moments), value


def supervised(job, opt, first):
    layers = job["network"]["layers"]

    def step(state, b):
        return minimize(
            opt, lambda p: LOSSES[job["loss"]](forward(layers, p, b["x"], b), b.get("label")), *state
        )

    params = initial(layers, first["x"], first)
    return step, (params, opt.init(params))


def adversarial(job, opt, first):
    g, d = (job["network"][name]["layers"] for name in ("generator", "discriminator"))

    def step(state, b):
        def fake(gp, dp):
            return forward(d, dp, forward(g, gp, b["z"], {}), {})

        def d_loss(dp):
            return (
                jax.nn.softplus(-forward(d, dp, b["x"], {})).mean()
                + jax.nn.softplus(fake(state[0][0], dp)).mean()
            )

        d_state, _ = minimize(opt, d_loss, *state[1])
        g_state, loss = minimize(opt, lambda gp: jax.nn.softplus(-fake(gp, d_state[0])).mean(), *state[0])
        return (g_state, d_state), loss

    return step, tuple((p, opt.init(p)) for p in (initial(g, first["z"], {}), initial(d, first["x"], {})))


def factorization(job, _, first):
    """JAX has no sparse gradients, so lazy Adam on the rows is written out."""
    tables, lr = job["network"]["layers"][:2], job["optimizer"]["learning_rate"]

    def update(table, ids, grad, t):
        w, m, v = table
        rows, slot = jnp.unique(ids, return_inverse=True, size=len(ids), fill_value=len(w))
        grad = jax.ops.segment_sum(grad, slot, len(ids))
        m, v = m.at[rows].set(0.9 * m[rows] + 0.1 * grad), v.at[rows].set(0.999 * v[rows] + 0.001 * grad**2)
        return (
            w.at[rows].add(-lr * m[rows] / (1 - 0.9**t) / (jnp.sqrt(v[rows] / (1 - 0.999**t)) + 1e-8)),
            m,
            v,
        )

    def step(state, b):
        t, held = state[0] + 1, state[1]
        ids = [b[table["input"]] for table in tables]
        rows = [table[0][i] for table, i in zip(held, ids, strict=True)]
        loss, grads = jax.value_and_grad(lambda r: LOSSES["mse"]((r[0] * r[1]).sum(-1), b["label"]))(rows)
        return (t, [update(*each, t) for each in zip(held, ids, grads, strict=True)]), loss

    weights = [
        jnp.asarray(0.1 * rng.standard_normal((t["vocab"], t["dim"]), dtype=np.float32)) for t in tables
    ]
    return step, (jnp.float32(0), [(w, jnp.zeros_like(w), jnp.zeros_like(w)) for w in weights])


def build(job, batches, variant):
    spec = job["optimizer"]
    opt = getattr(optax, spec["type"])(spec["learning_rate"])
    task = adversarial if "type" in job["network"] else factorization if spec.get("lazy_mode") else supervised
    step, state = task(job, opt, batches[0])

    if variant == "scan":
        stacked = jax.device_put(jax.tree.map(lambda *arrays: np.stack(arrays), *batches))

        def many(state, stacked, order):
            return lax.scan(lambda s, i: step(s, jax.tree.map(lambda a: a[i], stacked)), state, order)

        compiled = jax.jit(many, donate_argnums=0)

        def run(steps):
            nonlocal state
            state, losses = compiled(state, stacked, np.arange(steps) % len(batches))
            return losses.tolist()
    else:
        compiled, held = jax.jit(step, donate_argnums=0), jax.device_put(batches)

        def run(steps):
            nonlocal state
            losses = []
            for batch in itertools.islice(itertools.cycle(held), steps):
                state, loss = compiled(state, batch)
                losses.append(loss)
            jax.block_until_ready(state)
            return [float(losses[0]), float(losses[-1])]

    return run
