import re
from xml.etree import ElementTree

import pytest
from networks import counted_loop
from programs import Builder
from table import floats

import jaxexec
from jaxexec import demo

ODD = '<img src="x"> & co'


def shown(thing):
    """The text that is in sight before anything is unfolded. The markup must be well formed."""
    root = ElementTree.fromstring(thing._repr_html_().replace("&rarr;", "&#8594;"))
    assert not list(root.iter("img"))
    for details in list(root.iter("details")):
        del details[1:]
    return " ".join(root.itertext())


def test_a_model_shows_its_inputs_outputs_and_ops():
    model = jaxexec.load(demo.folder())
    for thing in (model, model.program):
        assert re.search(r"PIR.*input image float32 \[-1, 1, -1, -1\] output .*conv2d 3.*17 weights", shown(thing))


def test_names_from_a_file_are_escaped():
    b = Builder()
    out = b.op("relu", {"X": b.input(ODD, (2,))}, out={"Out": b.var((2,), name=f"{ODD} out")})
    model = b.model(out)
    for thing in (model, model.program, jaxexec.compare(model, {ODD: floats(2)})):
        assert ODD in shown(thing)


@pytest.mark.parametrize(("mode", "box"), [("jit", "compiled segment 0: 1,000 ops"), ("eager", "host: 1,000 ops")])
def test_a_plan_of_a_thousand_ops_is_short(mode, box):
    b = Builder()
    x = b.input("x", (2,))
    for _ in range(1000):
        x = b.op("scale", {"X": x}, scale=1.0)
    text = shown(b.model(x, mode=mode).plan({"x": floats(2)}))
    assert box in text and len(text) < 300


def test_a_host_loop_shows_its_body_and_its_reason():
    b, out = counted_loop(lambda b, x: b.op("concat", {"X": [x, x]}, axis=0), (-1,))
    text = shown(b.model(out).plan({"x": floats(2), "steps": [2]}))
    assert re.search("host: while a variable that it carries changes its shape compiled segment .*concat", text)
