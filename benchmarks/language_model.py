"""Race SmolLM2-135M against transformers on PyTorch: language_model.py [--tokens N] [--steps N] [--new N]

The first race is a LoRA step on one row of tokens, with the same adapters and optimizer on both sides. The
second writes greedily with the tuned model, whose adapters are merged, and both sides must write the same.
All is float32, each contender has a process of its own, and compiling is not timed.
Needs torch and transformers, in this Python or in the one that --peer-python names, and `trainer` on PATH.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contenders import measure, our_command

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path(__file__).resolve().parents[1] / "docs/architecture.md"
PROMPT = "A compiler for neural networks is"
RANK, RATE, TARGETS = 8, 1e-4, ("q_proj", "k_proj", "v_proj", "o_proj")
ROUNDS = 3  # of writing


def timed(work, times):
    """The median seconds of some calls after a first one, and what the first gave."""
    first, seconds = work(), []
    for _ in range(times):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), first


def our_step(options):
    job = {
        "data": {"type": "text", "path": str(TEXT), "context": options.tokens, "batch_size": 1},
        "network": {"type": "pretrained", "model": MODEL, "lora": {"rank": RANK}},
        "loss": "cross_entropy",
        "optimizer": {"type": "adamw", "learning_rate": RATE},
        "train": {"steps": options.steps},
    }
    path, run = options.folder / "job.yaml", options.folder / "run"
    path.write_text(json.dumps(job))
    _, megabytes = measure(our_command(path, run, "data.shuffle=false"))
    summary = json.loads((run / "summary.json").read_text())
    loss = json.loads((run / "metrics.jsonl").read_text().splitlines()[0])["loss"]
    return {"seconds": summary["train_seconds"] / summary["steps"], "peak_mb": megabytes, "loss": loss}


def peer_step(options):
    import torch
    import transformers

    class Adapted(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer, self.down = layer, torch.nn.Linear(layer.in_features, RANK, bias=False)
            self.up = torch.nn.Linear(RANK, layer.out_features, bias=False)
            torch.nn.init.zeros_(self.up.weight)

        def forward(self, x):
            return self.layer(x) + self.up(self.down(x) * 2)

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    for block in model.requires_grad_(False).train().model.layers:
        for name in TARGETS:
            setattr(block.self_attn, name, Adapted(getattr(block.self_attn, name)))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], RATE, fused=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    ids = torch.tensor(tokenizer(TEXT.read_text())["input_ids"][: options.tokens + 1])

    def step():
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(ids[None, :-1], use_cache=False).logits[0], ids[1:])
        loss.backward()
        optimizer.step()
        return loss.item()

    seconds, loss = timed(step, options.steps)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return {"seconds": seconds, "peak_mb": peak, "loss": loss}


def our_writing(options):
    from lockgrad_cli.inference.generation import Writer, plain_prompt
    from lockgrad_cli.inference.sampling import Chooser
    from lockgrad_cli.inference.trained import TrainedModel

    run = TrainedModel.open(options.folder / "run")
    prompt, greedy = plain_prompt(run.encoding, PROMPT).ids, Chooser(0, 1, temperature=0)
    writer = Writer(run.predictor.module, len(prompt) + options.new, run.settings)
    vocabulary = run.encoding.tokenizer.size
    seconds, tokens = timed(lambda: list(writer.tokens(prompt, options.new, greedy, vocabulary)), ROUNDS)
    return {"seconds": seconds, "tokens": tokens}


def peer_writing(options):
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(options.folder / "tuned", dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(MODEL)(PROMPT, return_tensors="pt")

    @torch.inference_mode()
    def write():
        ids = model.generate(**prompt, do_sample=False, max_new_tokens=options.new, eos_token_id=None)
        return ids[0, -options.new :].tolist()

    seconds, tokens = timed(write, ROUNDS)
    return {"seconds": seconds, "tokens": tokens}


def apart(contender, python, options):
    """A contender's result, from a process of its own."""
    command = [python, __file__, *sys.argv[1:], "--only", contender.__name__, "--folder", options.folder]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def race(options):
    ours, theirs = our_step(options), apart(peer_step, options.peer_python, options)
    print(f"A LoRA step on {options.tokens} tokens")
    for name, result in (("ours", ours), ("transformers", theirs)):
        print("  {}: {seconds:.3f} s, {peak_mb:.0f} MB, first loss {loss:.4f}".format(name, **result))
    speed, memory = theirs["seconds"] / ours["seconds"], ours["peak_mb"] / theirs["peak_mb"]
    print(f"  {speed:.2f} times as fast, in {memory:.2f} of the memory", flush=True)

    measure(["trainer", "export", options.folder / "run", "--hf", options.folder / "tuned"])
    ours = apart(our_writing, sys.executable, options)
    theirs = apart(peer_writing, options.peer_python, options)
    print(f"Writing {options.new} tokens, with the reading of the prompt")
    for name, result in (("ours", ours), ("transformers", theirs)):
        print(f"  {name}: {options.new / result['seconds']:.1f} tokens a second")
    print(f"  {theirs['seconds'] / ours['seconds']:.2f} times as fast")
    if ours["tokens"] != theirs["tokens"]:
        sys.exit("The two wrote different tokens.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=512, help="in the row of a step")
    parser.add_argument("--steps", type=int, default=5, help="that are timed")
    parser.add_argument("--new", type=int, default=100, help="tokens to write")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--only", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.only:
        print(json.dumps(globals()[arguments.only](arguments)))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            arguments.folder = Path(scratch)
            race(arguments)
