"""Any cut or changed file loads or raises `jaxexec.Error`. Set MUTATIONS to try more than the usual number."""

import io
import json
import os
import random
import shutil
from contextlib import suppress

import pytest
from saved_models import MODELS, files_of

import jaxexec
from jaxexec import demo
from jaxexec._core.vartype import VarType
from jaxexec._formats.saved_model import parse_program, read_model, stored_variables
from jaxexec._formats.schema import ProgramDesc
from jaxexec._formats.ssa import to_graph
from jaxexec._formats.tensors import TensorReader
from jaxexec._passes.dce import eliminate_dead_code, require_rules

COUNT = int(os.environ.get("MUTATIONS", "200"))
ODD_NUMBERS = [0, 1, 2, -1, 7, 8, 13, 99, 2**31 - 1]


def change_bytes(data, rng):
    at, size = rng.randrange(len(data)), rng.choice([1, 1, 2, 4, 8, 64])
    return rng.choice(
        [
            data[:at],
            data[:at] + data[at + size :],
            data[:at] + data[at : at + size] + data[at:],
            data[:at] + rng.randbytes(size) + data[at + size :],
            data[:at] + b"\xff" * size + data[at + size :],
            data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :],
        ]
    )


def change_json(data, rng):
    """Most changes of bytes stop at the syntax. This one reaches what lies behind it."""

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            yield node, key
            yield from places(node[key])

    document = json.loads(data)
    found = list(places(document))
    node, key = rng.choice(found)
    alike = [other[name] for other, name in found if name == key]
    if rng.random() < 0.2:
        del node[key]
    else:
        odd = [None, "", "x", [], {}, [[]], 0.5, 1e400, 2**70, *ODD_NUMBERS]
        node[key] = json.loads(json.dumps(rng.choice(rng.choice([alike, odd]))))
    return json.dumps(document).encode()


def change_message(data, rng):
    def places(message):
        for field, value in message.ListFields():
            yield message, field, value
            for item in () if not field.message_type else value if hasattr(value, "append") else [value]:
                yield from places(item)

    program = ProgramDesc.FromString(data)
    found = list(places(program))
    field = rng.choice(list(dict.fromkeys(field for _, field, _ in found)))
    alike, name = [place for place in found if place[1] == field], field.name
    (message, _, value), (_, _, other) = rng.choice(alike), rng.choice(alike)
    if rng.random() < 0.2 or hasattr(value, "ListFields"):
        message.ClearField(name)
    elif not hasattr(value, "append"):
        setattr(message, name, rng.choice(ODD_NUMBERS) if type(value) is int else other)
    elif rng.random() < 0.5:
        del value[rng.randrange(len(value))]
    else:
        value.append(other[0])
    return program.SerializeToString()


def assert_loads_or_refuses(load, data, change):
    load(data)
    for seed in range(COUNT):
        try:
            with suppress(jaxexec.Error):
                load(change(data, random.Random(seed)))
        except Exception as error:
            error.add_note(f"the seed of the mutation is {seed}")
            raise


def bind(data):
    source = parse_program(data)
    stored_variables(source)
    program = jaxexec.Program(data, source)
    for name in (*source.feeds, *source.fetches):
        str(program.var(name))
    require_rules(eliminate_dead_code(to_graph(source, source.feeds, source.fetches).region))


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (files_of("desc")[0], change_bytes),
        (files_of("desc")[0], change_message),
        (files_of("pir")[0], change_bytes),
        (files_of("pir")[0], change_json),
        (demo.folder() / "inference.json", change_json),
    ],
    ids=["desc-bytes", "desc-fields", "pir-bytes", "pir-fields", "demo-fields"],
)
def test_programs(path, change):
    assert_loads_or_refuses(bind, path.read_bytes(), change)


def test_weights():
    program, weights = (path.read_bytes() for path in files_of("desc"))
    assert_loads_or_refuses(lambda data: read_model(program, data), weights, change_bytes)


@pytest.mark.parametrize(
    ("name", "kind"), [("lod", VarType.DENSE_TENSOR), ("rows", VarType.SELECTED_ROWS), ("vocab", VarType.VOCAB)]
)
def test_variables(name, kind):
    original = (MODELS / "desc/variables" / name).read_bytes()
    assert_loads_or_refuses(lambda data: TensorReader(io.BytesIO(data), len(data)).value(kind), original, change_bytes)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archives(kind, tmp_path):
    archive = tmp_path / shutil.make_archive(str(tmp_path / "model"), kind, MODELS / "pir", "branching")
    assert_loads_or_refuses(read_model, archive.read_bytes(), change_bytes)
