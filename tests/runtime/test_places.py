"""Several places, and several processes. The expected values are NumPy's: Paddle's collectives need its launcher."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from programs import Builder
from replay import assert_same
from table import floats

import jaxexec
from jaxexec import demo

COVERS = [
    "all_gather",
    "all_reduce",
    "all_to_all",
    "barrier",
    "broadcast",
    "reduce",
    "reduce_scatter",
    "c_concat",
    "c_split",
]
TWO = [jaxexec.CPUPlace(0), jaxexec.CPUPlace(1)]
FOUR = [jaxexec.CPUPlace(index) for index in range(4)]
X, Y = floats(8, 3), floats(8, 1)


def regression(ranks):
    """One step of gradient descent on the mean squared error; with `ranks`, their gradients are averaged."""
    b = Builder()
    x, y, w = b.input("x", (-1, 3)), b.input("y", (-1, 1)), b.weight(3, 1)
    if ranks:
        b.op("c_broadcast", {"X": w}, out={"Out": w}, root=0, ring_id=0)
    error = b.op("elementwise_sub", {"X": b.op("matmul_v2", {"X": x, "Y": w}, (-1, 1)), "Y": y})
    slope = b.op("reduce_mean", {"X": b.op("elementwise_mul", {"X": x, "Y": error})}, (3,), dim=[0])
    if ranks:
        slope = b.op("c_allreduce_sum", {"X": b.op("c_sync_calc_stream", {"X": slope})}, use_calc_stream=True)
    step = b.op("scale", {"X": b.op("unsqueeze2", {"X": slope}, (3, 1), axes=[1])}, scale=0.1 / max(ranks, 1))
    b.op("elementwise_sub", {"X": w, "Y": step}, out={"Out": w})
    return b, w, b.op("reduce_mean", {"X": b.op("square", {"X": error})}, (), reduce_all=True)


def trained(b, w, steps=3):
    weights = b.weights[w.name]
    for _ in range(steps):
        weights = weights - np.float32(0.1) * X.T @ (X @ weights - Y) / len(X)
    return weights


def test_places_lists_every_device_and_none_picks_the_first():
    assert set(FOUR) <= set(jaxexec.places()) and jaxexec.Executor().place == jaxexec.places()[0]
    b = Builder()
    out = b.op("relu", {"X": b.input("x", (2,))})
    (result,) = jaxexec.Executor(FOUR[2]).run(b.program(), {"x": [1, 2]}, [out], return_numpy=False)
    assert result.value.devices() == {FOUR[2].device}


@pytest.mark.parametrize("rows", [8, 7])
def test_a_model_on_four_places_gives_the_result_of_one(rows):
    model, samples = jaxexec.load(demo.folder(), place=FOUR), demo.samples()
    assert_same(model(samples.images[:rows])[0], samples.probabilities[:rows])
    is_split = "f32[2,1,28,28]" in model.plan({"image": samples.images[:rows]}).segments[0].hlo
    assert is_split == (rows == 8)


@pytest.mark.parametrize(("places", "ranks"), [(TWO, 2), (FOUR, 0), (TWO[0], 1)])
def test_training_gives_the_weights_of_the_whole_batch(places, ranks, mode):
    b, w, loss = regression(ranks)
    run = b.runner(loss, place=places, mode=mode)
    first, *_ = [run(x=X, y=Y)[0] for _ in range(3)]
    assert_same(run.scope.find_var(w.name).get_tensor(), trained(b, w))
    squares = (X @ b.weights[w.name] - Y) ** 2
    assert_same(first, squares.reshape(2, -1).mean(1) if ranks == 2 else np.array(squares.mean()))


A, B = np.split(floats(4, 3), 2)
EXCHANGES = [
    ("c_allreduce_max", {}, [np.maximum(A, B)] * 2),
    ("c_allreduce_min", {}, [np.minimum(A, B)] * 2),
    ("c_allreduce_prod", {}, [A * B] * 2),
    ("c_reduce_sum", {"root_id": 1}, [A, A + B]),
    ("c_broadcast", {"root": 1}, [B, B]),
    ("c_allgather", {"nranks": 2}, [A, B, A, B]),
    ("c_reducescatter", {"nranks": 2}, [A + B]),
    ("alltoall", {}, [A[:1], B[:1], A[1:], B[1:]]),
    ("barrier", {}, [A, B]),
    ("c_concat", {"nranks": 2, "rank": 0}, [np.hstack([A, B])] * 2),
]


@pytest.mark.parametrize(("op", "attrs", "parts"), EXCHANGES, ids=[row[0] for row in EXCHANGES])
def test_each_exchange(op, attrs, parts):
    b = Builder()
    b.op("c_comm_init_all", {}, out={}, ring_id=0)
    scaled = b.op("elementwise_mul", {"X": b.op(op, {"X": b.input("x", (-1, 3))}, **attrs), "Y": b.input("factor", ())})
    assert_same(b.runner(scaled, place=TWO)(x=floats(4, 3), factor=2)[0], 2 * np.concatenate(parts))


def test_each_rank_takes_its_part_of_the_last_axis():
    b, x = Builder(), floats(2, 4)
    out = b.op("c_split", {"X": b.input("x", (-1, 4))}, (-1, 2), nranks=2, rank=1)
    assert_same(b.runner(out, place=TWO)(x=x)[0], np.stack([x[0, :2], x[1, 2:]]))
    assert_same(b.runner(out)(x=x)[0], x[:, 2:])


def test_cross_entropy_over_the_classes_of_two_ranks():
    b, label, whole = Builder(), np.array([[4], [1]]), np.exp(np.hstack([A, B]))
    inputs = {"Logits": b.input("x", (-1, 3)), "Label": b.input("label", (-1, 1), "int64")}
    out = {"Softmax": b.op("assign", {"X": inputs["Logits"]}), "Loss": b.op("assign", {"X": inputs["Logits"]}, (-1, 1))}
    b.op("c_softmax_with_cross_entropy", inputs, out=out, nranks=2, rank=0)
    (loss,) = b.runner(out["Loss"], place=TWO)(x=np.vstack([A, B]), label=np.vstack([label, label]))
    expected = -np.log(np.take_along_axis(whole / whole.sum(1, keepdims=True), label, 1))
    assert_same(loss, np.vstack([expected, expected]))


def test_each_rank_keeps_its_own_state():
    b = Builder()
    total = b.weight(1)
    b.op("elementwise_add", {"X": total, "Y": b.op("barrier", {"X": b.input("x", (-1,))})}, out={"Out": total})
    run = b.runner(total, place=TWO)
    run(x=[1, 10])
    assert_same(run(x=[1, 10])[0], b.weights[total.name] + np.float32([2, 20]))


@pytest.mark.parametrize(
    ("op", "attrs", "x", "message"),
    [
        ("c_allreduce_sum", {}, floats(3, 1), "3 does not divide among 2"),
        ("c_allreduce_sum", {}, jaxexec.create_lod_tensor(floats(4, 1), [[1, 3]]), "LoD cannot be split"),
        ("c_allreduce_sum", {"ring_id": 3}, floats(4, 1), "ring 3"),
        ("c_allgather", {"nranks": 8}, floats(4, 1), "written for 8 ranks"),
    ],
)
def test_what_ranks_cannot_do_is_refused(op, attrs, x, message):
    b = Builder()
    with pytest.raises(jaxexec.Error, match=message):
        b.runner(b.op(op, {"X": b.input("x", (-1, 1))}, **attrs), place=TWO)(x=x)


def test_an_op_pinned_to_the_cpu_runs_there():
    class Accelerator(jaxexec.CUDAPlace):
        _devices = jaxexec.CPUPlace._devices

    seen, b = [], Builder()
    jaxexec.rule("note_device")(lambda x: seen.append(x.devices()) or x + 1)
    out = b.op("relu", {"X": b.op("note_device", {"X": b.op("relu", {"X": b.input("x", (2,))})}, op_device="cpu")})
    assert b.runner(out, place=Accelerator(3))(x=[-1, 1])[0].tolist() == [1, 2]
    assert seen == [{jaxexec.CPUPlace().device}]


RANK = """
import json, sys
import jax
rank = int(sys.argv[1])
jax.distributed.initialize(sys.argv[2], 2, rank, coordinator_bind_address=sys.argv[2])
import numpy as np
from test_places import X, Y, jaxexec, regression
b, w, loss = regression(2)
b.weights[w.name] += rank  # which the broadcast undoes
run = b.runner(loss, place=jaxexec.CPUPlace())
for _ in range(3):
    (losses,) = run(x=np.split(X, 2)[rank], y=np.split(Y, 2)[rank])
print(json.dumps([np.array(run.scope.find_var(w.name).get_tensor()).tolist(), losses.shape]))
"""


def test_two_processes_train_as_two_ranks():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {
        "env": os.environ | {"JAX_NUM_CPU_DEVICES": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        "stdout": subprocess.PIPE,
    }
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, str(rank), address], **settings) for rank in range(2)]
    try:
        for rank in ranks:
            weights, shape = json.loads(rank.communicate(timeout=240)[0].splitlines()[-1])
            assert_same(np.float32(weights), trained(*regression(2)[:2]))
            assert shape == [2]
    finally:
        for rank in ranks:
            rank.kill()
