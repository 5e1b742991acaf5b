"""Compile a model for shapes, or ranges of shapes, into the disk cache.

A size may be a range with both ends included: --shape x=1:8,3,48,32:1280. Give each input one --shape, and go on with
further ones for further shapes.
"""

import argparse
from typing import Any

from jaxexec._compiler import disk
from jaxexec._core.text import escaped
from jaxexec.cli import _options
from jaxexec.errors import Error, FeedError


def configure(parser: argparse.ArgumentParser) -> None:
    _options.add_model(parser)
    _options.add_executor(parser, modes=False)
    parser.add_argument("--shape", action="append", default=[], metavar="NAME=1:8,3,...", help="an input's sizes")
    parser.add_argument("--fetch", action="append", metavar="NAME", help="a variable to return instead of the outputs")


def run(args: argparse.Namespace) -> None:
    if not (folder := disk.folder()):
        raise Error("JAXEXEC_CACHE_DIR is empty, which turns the disk cache off. Set it to a folder.")
    model = _options.load_model(args)
    items: list[dict[str, Any]] = [{}]
    for name, sizes in _options.named_shapes(args, model, ranges=True):
        items += [{}] if name in items[-1] else []
        items[-1][name] = sizes
    for item in items:
        for info in model.inputs:
            if info.name not in item and min(info.shape or (0,)) < 0:
                raise FeedError(f"{info} has free sizes. Give them with --shape {info.name}=...")
            item.setdefault(info.name, info.shape or ())
    disk.require_writable(folder)
    model.warmup(items)
    print(f"{model.cache_info().size} executables are ready in {escaped(str(folder))}")
