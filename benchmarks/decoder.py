"""Generate greedily, one token a call, with a Llama-style decoder of 135 million weights in each precision (Linux).

    python benchmarks/decoder.py                          seeded weights
    python benchmarks/decoder.py --trained                SmolLM2-135M-Instruct's; needs the `benchmarks` extra
    python benchmarks/decoder.py --forms float32 int8     only some of the forms
    python benchmarks/decoder.py --keep FOLDER            keep the saved models there, and use those that it has
    python benchmarks/decoder.py --profile                also print where a token's time goes

Each form has a process of its own, and takes turns with the others and with a loop that reads memory on every core.
The share of bandwidth counts each matrix once for each token, in the form's bits and with its scales, whatever the
kernels really read. "Same token" is how often a form chooses float32's next token when it is fed float32's text.
"""

import argparse
import contextlib
import ctypes
import functools
import math
import multiprocessing
import os
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from contestant import CORES, timed, wait_until_idle
from language_models import Llama, trained_tokenizer, trained_weights
from memory import resident

import jaxexec
from jaxexec._backends.cpu_native.library import library

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = (
    "<|im_start|>user\nExplain in detail how bread is made, from field to table.<|im_end|>\n<|im_start|>assistant\n"
)
WARM_UP = 8  # tokens


class Form(NamedTuple):
    bits: int
    precision: str = "float32"
    weight_only: bool = False
    group_size: int = -1  # the inputs that share a scale, or -1 for all

    def bytes_for_a_token(self):
        matrices = [shape for shape in Llama.shapes().values() if len(shape) == 2]
        scales = sum(rows * max(inputs // self.group_size, 1) for rows, inputs in matrices) if self.bits <= 8 else 0
        return sum(map(math.prod, matrices)) * self.bits // 8 + 4 * scales


FORMS = {
    "float32": Form(32),
    "bfloat16": Form(16, "bfloat16"),
    "int8": Form(8, "int8"),
    "weight_only_int8": Form(8, weight_only=True),
    "weight_only_int4": Form(4, weight_only=True, group_size=64),
}


class Generator:
    """A model and the text that it is writing. A contestant's process holds one, as `Generator.own`."""

    def __init__(self, folder, precision, prompt):
        self.model, self.prompt = jaxexec.load(folder, place=jaxexec.CPUPlace(), precision=precision), prompt
        self.cache = Llama.empty_cache()
        self.tokens = [self.choose(prompt)]
        self.generate(WARM_UP)
        wait_until_idle()
        self.compiles = self.model.cache_info().compiles
        Generator.own = self

    def choose(self, tokens):
        logits, *self.cache = self.model(*Llama.feed(tokens, self.cache))
        return int(logits.argmax())

    def generate(self, count):
        """Returns the tokens a second."""
        start = time.perf_counter()
        for _ in range(count):
            self.tokens.append(self.choose(self.tokens[-1:]))
        return count / (time.perf_counter() - start)

    def report(self):
        """The resident MB, the compilations since the warm-up, and the tokens."""
        wait_until_idle()
        return resident(), self.model.cache_info().compiles - self.compiles, self.tokens

    def agreement(self, text):
        self.cache = Llama.empty_cache()
        chosen = [self.choose(self.prompt), *(self.choose([token]) for token in text[:-1])]
        return np.mean(np.equal(chosen, text))

    def profile(self):
        names = [one.name for one in self.model.inputs]
        return str(self.model.profile(dict(zip(names, Llama.feed(self.tokens[-1:], self.cache)))))


def start(*args):
    Generator(*args)


def call(method, *args):
    return getattr(Generator.own, method)(*args)


def compiled_bandwidth(folder):
    """A function that gives the bytes a second that all cores read together, from a block far larger than a cache."""
    flags = ["-O2", "-march=native", "-shared", "-fPIC", f"-DLANES={library().lanes}"]
    subprocess.run(["c++", *flags, Path(__file__).with_name("bandwidth.cc"), "-o", f"{folder}/read.so"], check=True)
    signature = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_void_p, ctypes.c_long)
    loop, block = signature(("read_all", ctypes.CDLL(f"{folder}/read.so"))), np.ones(1 << 28, "float32")
    parts, threads = np.array_split(block, CORES), ThreadPoolExecutor(CORES)

    def read():
        return list(threads.map(lambda part: loop(part.ctypes.data, part.size), parts))

    return lambda: block.nbytes / min(timed(read) for _ in range(3))


def saved_models(root, names, trained):
    """The folder of each form, which is written unless it is there."""
    weights = functools.cache(lambda: trained_weights(REPOSITORY) if trained else Llama.seeded_weights())
    for name in names:
        form = FORMS[name]
        folder = Path(root, f"{'trained' if trained else 'seeded'}_{name if form.weight_only else 'float32'}")
        if not (folder / "inference.pdiparams").exists():
            Llama(weights(), form.bits if form.weight_only else None, form.group_size).write(folder)
        yield name, folder


def race(args, stack):
    scratch, processes = stack.enter_context(tempfile.TemporaryDirectory()), {}
    tokenizer = trained_tokenizer(REPOSITORY) if args.trained else None
    prompt = tokenizer.encode(PROMPT).ids if args.trained else list(range(1000, 1024))
    for name, folder in saved_models(args.keep or scratch, dict.fromkeys(["float32", *args.forms]), args.trained):
        processes[name] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        processes[name].submit(start, folder, FORMS[name].precision, prompt).result()

    def ask(name, *request):
        time.sleep(0.05)  # for the last contestant's threads to stop spinning
        return processes[name].submit(call, *request).result()

    bandwidth, peaks, speeds = compiled_bandwidth(scratch), [], {name: [] for name in processes}
    for _ in range(args.rounds):
        peaks.append(bandwidth())
        for name in processes:
            speeds[name].append(ask(name, "generate", args.tokens))
    text = ask("float32", "report")[2]
    print(f"{library().isa} on {CORES} cores, which read {np.median(peaks) / 1e9:.1f} GB/s")
    print(f"{len(text)} tokens after a prompt of {len(prompt)}\n")
    print("| Form | Tokens/s | Over float32's | Resident, MB | Of bandwidth | Compiles while timed | Same token |")
    print("| --- |" + " ---: |" * 6)
    for name, speed in speeds.items():
        megabytes, compiles, _ = ask(name, "report")
        gain = np.median(np.divide(speed, speeds["float32"]))
        share = FORMS[name].bytes_for_a_token() * np.median(np.divide(speed, peaks))
        same = f"{ask(name, 'agreement', text):.1%}" if args.trained else ""
        print(f"| {name} | {np.median(speed):.1f} | {gain:.2f} | {megabytes} | {share:.0%} | {compiles} | {same} |")
    if args.trained:
        print(f"\nfloat32 writes: {tokenizer.decode(text)}")
    if args.profile:
        for name in processes:
            print(f"\n{name}\n{ask(name, 'profile')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trained", action="store_true")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS, help="float32 always runs")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=24, help="in each turn")
    os.environ.setdefault("JAXEXEC_CACHE_DIR", "")  # a process that compiles holds more memory than one that does not
    with contextlib.ExitStack() as stack:
        race(parser.parse_args(), stack)


if __name__ == "__main__":
    main()
