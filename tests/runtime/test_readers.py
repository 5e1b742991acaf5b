import itertools
import threading

import numpy as np
import pytest
import table

import jaxexec

COVERS = ["read"]
NAME = "create_py_reader_0"
PROGRAM = jaxexec.Program.parse_from_string((table.HERE / "recorded" / "reader.pdmodel").read_bytes())


@pytest.fixture
def exe(mode):
    executor = jaxexec.Executor(mode=mode)
    yield executor
    executor.close()


def batch(number):
    return np.full((2, 3), number, "float32"), np.full((2, 1), number, "int64")


def read(exe):
    return exe.run(PROGRAM, fetch_list=["out"])[0].tolist()


def threads():
    return [thread for thread in threading.enumerate() if NAME in thread.name]


def test_epochs(exe):
    for _ in range(2):
        exe.attach_reader(NAME, map(batch, range(3)))
        assert [read(exe) for _ in range(3)] == [[[3 * number] * 3] * 2 for number in range(3)]
        for _ in range(2):
            with pytest.raises(jaxexec.EOFException, match="Attach it again"):
                read(exe)


def test_batches_are_copied_and_converted(exe):
    def reusing():
        x = np.zeros((1, 3))
        for _ in range(3):
            x += 1
            yield x, [[2**40]]

    exe.attach_reader(NAME, reusing())
    got = [exe.run(PROGRAM, fetch_list=["x", "label"]) for _ in range(3)]
    assert [(x[0, 0], x.dtype, label.item()) for x, label in got] == [(n, "float32", 2**40) for n in (1, 2, 3)]


def test_it_reads_ahead_by_its_capacity_and_close_stops_it(exe):
    made, full = [], threading.Event()

    def endless():
        for number in itertools.count():
            made.append(number)
            if number == 2:
                full.set()
            yield batch(number)

    exe.attach_reader(NAME, endless(), capacity=2)
    assert full.wait(60)
    (thread,) = threads()
    exe.close()
    thread.join(60)
    assert (made, threads()) == ([0, 1, 2], [])


def test_an_exception_reaches_the_caller_in_its_turn(exe):
    def failing():
        yield batch(1)
        raise ValueError("a bad line")

    exe.attach_reader(NAME, failing())
    assert read(exe) == [[3] * 3] * 2
    with pytest.raises(ValueError, match="a bad line"):
        read(exe)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (batch(0)[:1], "reads 2 tensors"),
        (batch(0)[0], "must be a tuple"),
        ((np.zeros((2, 4)), batch(0)[1]), r"'x' expects float32 \[-1, 3\]"),
    ],
)
def test_a_wrong_batch_is_refused(exe, given, message):
    exe.attach_reader(NAME, [given])
    with pytest.raises(jaxexec.Error, match=message):
        read(exe)


def test_a_reader_must_be_attached_to_an_iterable(exe):
    with pytest.raises(jaxexec.Error, match=rf"attach_reader\('{NAME}'"):
        read(exe)
    with pytest.raises(jaxexec.Error, match="iterable"):
        exe.attach_reader(NAME, batch)
    with pytest.raises(jaxexec.Error, match="capacity"):
        exe.attach_reader(NAME, [], capacity=0)
