"""What jaxexec tells of its own work: the IR, the log, and why a rewrite did or did not fire."""

import logging
import re

import numpy as np
from programs import Builder
from table import floats

from jaxexec._compiler import disk
from jaxexec._core.ir import Op, Origin, Region, Type, Value
from jaxexec._core.printer import to_text
from jaxexec._core.registry import builtin


def convolution():
    b = Builder()
    return b.model(b.op("elementwise_add", {"X": b.conv(b.input("x", (-1, 3, 4, 4)), 2), "Y": b.weight(2)}, axis=1))


def test_the_printer_shows_types_constants_rewritten_variables_and_regions():
    x, again, out = Value("x", Type(dtype=np.dtype("float32"), shape=(-1, 2))), Value("x"), Value("o\x1but")
    ops = (
        Op(builtin("add"), {"x": x, "y": np.int32([1, 2])}, ((again,),), Origin("elementwise_add")),
        Op(builtin("add"), {"x": np.zeros(9), "body": Region((), (), (again,))}, ((out,),), Origin("other", 1, 2)),
    )
    assert to_text(Region((x,), ops, (out,))).splitlines() == [
        "program(%x: float32 [-1, 2]):",
        "  %x#1 = add(x=%x, y=int32([1, 2]))  # elementwise_add (block 0, op 0)",
        r"  %o\x1but = add(x=float64(shape [9]))  # other (block 1, op 2)",
        "    body():",
        "      return %x#1",
        r"  return %o\x1but",
    ]


def test_the_printer_gives_a_pir_value_one_percent_sign_and_keeps_names_apart():
    numbered, named = Value("%19"), Value("19")
    assert to_text(Region((numbered, named), (), (named, Value("%20")))).splitlines() == [
        "program(%19, %19#1):",
        "  return %19#1, %20<undefined>",
    ]


def test_the_ir_is_dumped_after_each_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_DUMP_IR", str(tmp_path / "ir"))
    convolution()(floats(1, 3, 4, 4))
    dumps = {path.stem.split("-")[-1]: path.read_text("utf8") for path in sorted((tmp_path / "ir").iterdir())}
    assert list(dumps)[:2] == ["input", "constant_folding"]
    assert "= conv2d(" in dumps["input"] and "NHWC" not in dumps["input"]
    assert "NHWC" in dumps["layout"] and "= native.pack(" in dumps["pack_weights"]


def test_the_log_says_what_was_compiled_why_and_for_how_long_and_what_came_from_the_disk(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk, "MIN_KEPT_SECONDS", 0)
    caplog.set_level(logging.INFO, "jaxexec")
    b = Builder()
    out = b.op("tanh", {"X": b.input("x", (-1, 3))})
    model = b.model(out)
    for run, rows in ((model, 1), (model, 1), (model, 2), (b.model(out), 1)):
        run(floats(rows, 3))
    first, second, loaded = (record.getMessage() for record in caplog.records if record.name == "jaxexec")
    assert re.fullmatch(r"compiled a segment of 1 ops? on .* for x \[1, 3\] in \d+\.\d\d s: its first call", first)
    assert re.fullmatch(
        r"compiled .* padded up to x \[2, 3\] in \d+\.\d\d s: no executable .* serves these inputs", second
    )
    assert re.fullmatch(r"loaded .* for x \[1, 3\] from the disk cache", loaded)


def test_a_plan_explains_each_rewrite(caplog):
    caplog.set_level(logging.DEBUG, "jaxexec.passes")
    lines = convolution().plan({"x": floats(1, 3, 4, 4)}).explain().splitlines()
    assert "fold_affine fired on 1 op, first conv2d (block 0, op 0)" in lines
    assert (
        "convolve_before_upsampling declined 1 op, first conv2d (block 0, op 0): no part of its input is upsampled"
        in lines
    )
    assert "convolve_before_upsampling on conv2d (block 0, op 0): no part of its input is upsampled" in caplog.messages


def test_a_plan_names_the_argument_that_a_pattern_refuses():
    b = Builder()
    model = b.model(b.conv(b.input("x", (-1, 3, 4, 4)), 2, stride=2))
    assert re.search(
        "convolve_before_upsampling declined .* its strides", model.plan({"x": floats(1, 3, 4, 4)}).explain()
    )


def test_a_plan_without_rewrites_says_so():
    b = Builder()
    model = b.model(b.op("tanh", {"X": b.input("x", (2,))}))
    assert model.plan({"x": floats(2)}).explain().splitlines()[0] == "no rewrite matches an op of this program"
