"""Continues a prompt with GPT-2's published weights, after fine-tuning them on a text file if --train names one."""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Protocol, TypeAlias, TypeVar

import huggingface_hub
import tokenizers
from tqdm import trange

import tydiff
from tydiff import Cpu, Cuda, Device, Dim, Index, NoneTape, Tensor, boolean, f32, i64, losses, nn, optim


# fmt: off
class Batch(Dim): ...
class Seq(Dim): ...      # the tokens of one call
class Seen(Dim): ...     # those, and the tokens in the cache
class Context(Dim): ...  # the most tokens that the model can see
class Vocab(Dim): ...
class Width(Dim): ...
class Inner(Dim): ...
class Heads(Dim): ...
class Part(Dim): ...     # one head's share of the width
class Top(Dim): ...
# fmt: on


D = TypeVar("D", bound=Device)
T = TypeVar("T")  # the tape: the same code generates and trains

Tokens: TypeAlias = Tensor[tuple[Batch, Seq], Index[Vocab], D, T]
States: TypeAlias = Tensor[tuple[Batch, Seq, Width], f32, D, T]
Memory: TypeAlias = Tensor[tuple[Batch, Heads, Seen, Part], f32, D, T]
Mask: TypeAlias = Tensor[tuple[Seq, Seen], boolean, D]


class InputError(Exception):
    """A file or an option can't be used."""


@dataclass(frozen=True)
class Config:
    vocab: Vocab
    context: Context
    width: Width
    inner: Inner
    heads: Heads
    layers: int
    eps: float
    end_token: int | None


class Cache(Generic[D, T]):
    """One layer's keys and values for the tokens so far, so that a new token costs only its own work."""

    def __init__(self) -> None:
        self.held: tuple[Memory[D, T], Memory[D, T]] | None = None

    def __len__(self) -> int:
        return self.held[0].shape[2] if self.held else 0

    def extend(self, keys: Memory[D, T], values: Memory[D, T]) -> tuple[Memory[D, T], Memory[D, T]]:
        if self.held:
            batch, heads, new, part = keys.shape
            shape = (batch, heads, Seen(len(self) + new), part)
            keys = tydiff.concat((self.held[0], keys), 2).realize(shape)
            values = tydiff.concat((self.held[1], values), 2).realize(shape)
        self.held = keys, values
        return self.held


class Attention(nn.Module, Generic[D]):
    def __init__(self, dev: D, config: Config) -> None:
        self.heads, self.part = config.heads, Part(config.width // config.heads)
        self.c_attn = nn.Linear(dev, config.width, 3 * config.width)
        self.c_proj = nn.Linear(dev, config.width, config.width)

    def __call__(self, x: States[D, T], future: Mask[D] | None, cache: Cache[D, T]) -> States[D, T]:
        batch, seq, _ = x.shape
        packed = self.c_attn(x).reshape((batch, seq, 3, self.heads, self.part)).transpose(1, 3)
        new = (batch, self.heads, Seen(seq), self.part)
        keys, values = cache.extend(packed[:, :, 1].realize(new), packed[:, :, 2].realize(new))
        scores = packed[:, :, 0] / math.sqrt(self.part) @ keys.transpose()
        if future is not None:
            scores = scores.masked_fill(future, -math.inf)
        return self.c_proj((scores.softmax(Seen) @ values).transpose(1, 2).reshape(x.shape))


class Mlp(nn.Module, Generic[D]):
    def __init__(self, dev: D, config: Config) -> None:
        self.c_fc = nn.Linear(dev, config.width, config.inner)
        self.c_proj = nn.Linear(dev, config.inner, config.width)

    def __call__(self, x: States[D, T]) -> States[D, T]:
        return self.c_proj(self.c_fc(x).gelu("tanh"))


class Block(nn.Module, Generic[D]):
    def __init__(self, dev: D, config: Config) -> None:
        self.ln_1 = nn.LayerNorm(dev, config.width, config.eps)
        self.attn = Attention(dev, config)
        self.ln_2 = nn.LayerNorm(dev, config.width, config.eps)
        self.mlp = Mlp(dev, config)

    def __call__(self, x: States[D, T], future: Mask[D] | None, cache: Cache[D, T]) -> States[D, T]:
        x = x + self.attn(self.ln_1(x), future, cache)
        return x + self.mlp(self.ln_2(x))


class Gpt2(nn.Module, Generic[D]):
    """The attributes have the names that the published files use."""

    def __init__(self, dev: D, config: Config) -> None:
        self.config = config
        self.wte = nn.Embedding(dev, config.vocab, config.width)
        self.wpe = nn.Embedding(dev, config.context, config.width)
        self.h = [Block(dev, config) for _ in range(config.layers)]
        self.ln_f = nn.LayerNorm(dev, config.width, config.eps)

    def __call__(self, tokens: Tokens[D, T]) -> Tensor[tuple[Batch, Seq, Vocab], f32, D, T]:
        return self.states(tokens, [Cache() for _ in self.h]).linear(self.wte.weight)  # the head shares the table

    def states(self, tokens: Tokens[D, T], caches: list[Cache[D, T]]) -> States[D, T]:
        """The last layer's output for tokens that follow those in the caches."""
        seq, past = tokens.shape[1], len(caches[0])
        future = tokens.device.ones((seq, Seen(past + seq)), boolean).triu(past + 1) if seq > 1 else None
        x = self.wte(tokens) + self.wpe.weight.narrow(0, past, seq)
        for block, cache in zip(self.h, caches):
            x = block(x, future, cache)
        return self.ln_f(x)


def generate(dev: D, model: Gpt2[D], prompt: list[int], count: int, top_k: int, temperature: float) -> Iterator[int]:
    """Up to `count` more tokens, each drawn from the `top_k` likeliest. With `top_k=1` it is greedy."""
    vocab = model.config.vocab
    caches: list[Cache[D, NoneTape]] = [Cache() for _ in model.h]
    tokens = dev.tensor([prompt], (Batch(1), Seq(len(prompt))), i64).as_index(vocab)
    for _ in range(count):
        logits = model.states(tokens, caches)[:, -1].linear(model.wte.weight)
        scores, candidates = logits.topk(Top(min(top_k, vocab)))
        chosen = candidates.select((scores / temperature).sample_categorical())
        if (token := chosen.item()) == model.config.end_token:
            return
        yield token
        tokens = chosen.broadcast(Seq(1), 1)


def fine_tune(dev: D, model: Gpt2[D], text: list[int], steps: int, batch: Batch, seq: Seq, lr: float) -> list[float]:
    """Trains on windows from random places in the text, and returns each step's loss."""
    corpus = dev.tensor(text, dtype=i64).as_index(model.config.vocab)
    opt = optim.AdamW(model, lr=lr)
    curve: list[float] = []
    for _ in (progress := trange(steps, unit="step")):
        starts = dev.sample_indices((batch,), len(text) - seq).astype(i64)
        places = starts.broadcast(seq, 1) + dev.arange(seq).astype(i64)
        loss = losses.cross_entropy(model(corpus.gather(places).leaky_trace()), corpus.gather(places + 1))
        grads = loss.backward()
        grads.clip_norm(1.0)
        opt.step(grads)
        curve.append(loss.item())
        progress.set_postfix(loss=curve[-1])
    return curve


def fetch(source: str, name: str) -> Path:
    """A file of a local folder, or of a model on the Hugging Face hub."""
    if Path(source).is_dir():
        if not (path := Path(source, name)).is_file():
            raise InputError(
                f"{path}: no such file; the folder needs config.json, model.safetensors and tokenizer.json"
            )
        return path
    try:
        return Path(huggingface_hub.hf_hub_download(source, name))
    except Exception as error:  # the hub's client passes on whatever its HTTP library raises
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{source} is no folder, and the hub didn't give its {name} ({cause}); check --model"
        ) from None


def read_config(path: Path) -> Config:
    usual = {
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }
    try:
        given = {**json.loads(path.read_bytes())}
        for key, value in usual.items():
            if given.get(key, value) != value:
                raise InputError(f"{path}: {key} is {given[key]!r}; this example runs only models with {value!r}")
        if given["n_layer"] < 1 or given["n_head"] < 1 or given["n_embd"] % given["n_head"]:
            raise ValueError("it needs a layer, and a number of heads that divides the width")
        return Config(
            Vocab(given["vocab_size"]),
            Context(given["n_positions"]),
            Width(given["n_embd"]),
            Inner(given.get("n_inner") or 4 * given["n_embd"]),
            Heads(given["n_head"]),
            given["n_layer"],
            given.get("layer_norm_epsilon", 1e-5),
            given.get("eos_token_id"),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not the configuration of a GPT-2 ({error!r}); download it again") from None


def load_model(dev: D, source: str, weights: Path | None = None) -> Gpt2[D]:
    """The published model, or one of its sizes with the weights that --save wrote."""
    model = Gpt2(dev, read_config(fetch(source, "config.json")))
    if weights:
        tydiff.load(weights, model)
        return model
    published = tydiff.load_tensors(fetch(source, "model.safetensors"), dev, f32)
    linear = (".c_attn.weight", ".c_proj.weight", ".c_fc.weight")  # stored (in, out), where nn.Linear has (out, in)
    unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")  # masks, and a copy of the table
    model.load_state_dict(
        {
            name.removeprefix("transformer."): tensor.transpose() if name.endswith(linear) else tensor
            for name, tensor in published.items()
            if not name.endswith(unused)
        }
    )
    return model


class Tokenizer(Protocol):
    def encode(self, text: str, /) -> tokenizers.Encoding: ...
    def decode(self, ids: list[int], /) -> str: ...


def load_tokenizer(source: str) -> Tokenizer:
    path = fetch(source, "tokenizer.json")
    try:
        parts = tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"{path}: not a tokenizer ({error}); download it again") from None
    tokenizer: Tokenizer = parts.compile() if hasattr(parts, "compile") else parts  # tokenizers 1.0 has this step
    return tokenizer


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: {error}; give --train a UTF-8 text file") from None


def show(tokenizer: Tokenizer, prompt: str, tokens: Iterator[int]) -> None:
    """Prints the text as it comes."""
    print(prompt, end="", flush=True)
    start, count = time.perf_counter(), 0
    waiting: list[int] = []
    for token in tokens:
        count += 1
        waiting.append(token)
        if not (piece := tokenizer.decode(waiting)).endswith("\ufffd"):  # a character may span several tokens
            print(piece, end="", flush=True)
            waiting.clear()
    print(tokenizer.decode(waiting), flush=True)
    print(f"{count} tokens, {count / (time.perf_counter() - start):.1f} a second", file=sys.stderr)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="use the weights that --save wrote")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where to compute")
    parser.add_argument("--seed", type=int, default=0, help="for sampling and for the training windows")
    writing = parser.add_argument_group("generating")
    writing.add_argument("--prompt", default="The meaning of life is", help="the text to continue")
    writing.add_argument("--tokens", type=int, default=50, help="the most tokens to add")
    writing.add_argument("--top-k", type=int, default=40, help="draw from this many of the likeliest tokens")
    writing.add_argument("--temperature", type=float, default=0.8, help="lower is more predictable")
    writing.add_argument("--greedy", action="store_true", help="always take the likeliest token")
    tuning = parser.add_argument_group("fine-tuning")
    tuning.add_argument("--train", type=Path, metavar="FILE", help="a UTF-8 text file")
    tuning.add_argument("--steps", type=int, default=50, help="optimizer steps")
    tuning.add_argument("--batch", type=int, default=4, help="windows in a step")
    tuning.add_argument("--window", type=int, default=64, help="tokens in a window, if the text and model allow")
    tuning.add_argument("--lr", type=float, default=1e-4, help="the learning rate")
    tuning.add_argument("--save", type=Path, metavar="FILE", help="write the weights to this .safetensors or .npz file")
    args = parser.parse_args()
    for name in ("tokens", "top_k", "temperature", "steps", "batch", "window", "lr"):
        if not 0 < getattr(args, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be above 0")
    if args.seed < 0:
        parser.error("--seed must be 0 or more")
    if args.save and (args.save.suffix.lower() not in (".safetensors", ".npz") or not args.save.parent.is_dir()):
        parser.error(f"--save: can't write {args.save}; name a .safetensors or .npz file in a folder that exists")
    return args


def run(args: argparse.Namespace) -> None:
    dev: Device = Cuda(seed=args.seed) if args.device == "cuda" else Cpu(seed=args.seed)
    text = read_text(args.train) if args.train else ""
    print(f"loading {args.model}", file=sys.stderr)
    tokenizer = load_tokenizer(args.model)
    model = load_model(dev, args.model, args.weights)
    context = model.config.context
    prompt = tokenizer.encode(args.prompt).ids or [model.config.end_token or 0]  # GPT-2's texts start with that token
    if len(prompt) + args.tokens > context:
        raise InputError(
            f"the prompt's {len(prompt)} tokens and {args.tokens} more are over the {context} that the model can see; "
            "shorten --prompt or lower --tokens"
        )
    if args.train:
        if len(corpus := tokenizer.encode(text).ids) < 2:
            raise InputError(f"{args.train}: it has under 2 tokens, so there is nothing to learn; use a longer text")
        window = Seq(min(args.window, context, len(corpus) - 1))
        curve = fine_tune(dev, model, corpus, args.steps, Batch(args.batch), window, args.lr)
        print(f"the loss went from {curve[0]:.3f} to {curve[-1]:.3f}", file=sys.stderr)
    if args.save:
        tydiff.save(args.save, model)
        print(f"saved; use it with --weights {args.save}", file=sys.stderr)
    top_k = 1 if args.greedy else args.top_k
    show(tokenizer, args.prompt, generate(dev, model, prompt, args.tokens, top_k, args.temperature))


def main() -> None:
    try:
        run(parse_options())
    except (InputError, tydiff.CheckpointError, tydiff.DeviceError) as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
