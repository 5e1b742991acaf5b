"""Weights are mapped from the disk cache, and nothing that happens to a file gives a wrong number."""

import errno
import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec import inference
from jaxexec._compiler import disk
from jaxexec._compiler.executable import Executable
from jaxexec._core import registry
from jaxexec._formats.tensors import write_value
from jaxexec._runtime import mapping, sharing, weight_cache, weight_file, weights
from jaxexec._runtime.weight_file import Stored, WeightFile
from jaxexec.cli import main

IDS = np.arange(32).reshape(2, 4, 4)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, or changes a file that is mapped")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(sharing, "MIN_SHARED_BYTES", 1 << 19)
    monkeypatch.setattr(disk, "MIN_KEPT_SECONDS", 0)
    with mock.patch.dict(registry.OWN, clear=True):
        yield tmp_path / "cache"


def network(folder, seed=0):
    """A table of embeddings, a convolution and three dense layers; and a weight that nothing reads."""
    b = Builder(seed)
    b.weight(200, 100)
    table = b.weight(2500, 64)
    rows = b.op("lookup_table_v2", {"Ids": b.input("ids", (-1, 4, 4), "int64"), "W": table}, (-1, 4, 4, 64))
    image = b.conv(b.op("transpose2", {"X": rows}, (-1, 64, 4, 4), axis=[0, 3, 1, 2]), 64)
    x = flat = b.op("reshape2", {"X": image}, (-1, 1024), shape=[-1, 1024])
    for width in 256, 640, 64:
        x = b.op("tanh", {"X": b.linear(x, width)})
    b.model(x).save(folder)
    large = [name for name, value in list(b.weights.items())[1:] if value.ndim > 1]

    def want(**options):
        """From weights in memory, which are never shared."""
        return b.model(x, place=jaxexec.CPUPlace(), **options)(IDS)[0]

    def load(**options):
        return jaxexec.load(folder, place=jaxexec.CPUPlace(), **options)

    file = folder / "inference.pdiparams"
    return SimpleNamespace(b=b, folder=folder, file=file, large=large, flat=flat, out=x, want=want, load=load)


@pytest.fixture
def net(tmp_path):
    return network(tmp_path / "model")


@pytest.fixture
def warm(net):
    net.load()(IDS)
    gc.collect()  # so that the file is opened and checked afresh, as by another process
    return net


def files():
    return [path for path, _ in disk.files() if path.suffix == disk.WEIGHTS]


def is_stored(model, net):
    return all(isinstance(model.scope.find_var(name).held, Stored) for name in net.large)


def assert_right(model, net, **options):
    np.testing.assert_array_equal(model(IDS)[0], net.want(**options))
    for name in net.large:
        np.testing.assert_array_equal(np.array(model.scope.find_var(name).get_tensor()), net.b.weights[name])


def overwrite(path, data):
    """In place, with the same times."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 64
    overwrite(path, data)


DAMAGE = {
    "emptied": lambda path: overwrite(path, b""),
    "truncated": lambda path: overwrite(path, path.read_bytes()[:100_000]),
    "a bit of a weight": lambda path: flip(path, 300_003),
    "deleted": Path.unlink,
}


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"precision": "bfloat16"}, {"precision": "int8"}], ids=str)
def test_a_warm_load_neither_holds_nor_packs_them(net, options):
    assert_right(net.load(**options), net, **options)
    gc.collect()
    want, model = net.want(**options), net.load(**options)
    assert is_stored(model, net)
    with mock.patch.object(weights, "apply", side_effect=AssertionError), mock.patch.object(Stored, "decoded") as read:
        np.testing.assert_array_equal(model(IDS)[0], want)
    assert not read.called and len(files()) == 1
    assert_right(model, net, **options)


@on_linux
def test_the_code_reads_them_in_the_file(warm):
    (model := warm.load())(IDS)
    lines = [line for line in Path("/proc/self/maps").read_text().splitlines() if line.endswith(files()[0].name)]
    ((start, end),) = ([int(bound, 16) for bound in line.split()[0].split("-")] for line in lines)
    (prepared,) = model.executor._programs.values()
    forms = list(prepared._weights(model.scope, {}).values())
    leaves = [leaf for leaf in jax.tree.leaves(forms) if leaf.nbytes > 1 << 16]
    assert len(leaves) > 2 and all(start <= leaf.unsafe_buffer_pointer() < end for leaf in leaves)
    del prepared, forms, leaves
    model.clear_cache()
    gc.collect()
    assert files()[0].name not in Path("/proc/self/maps").read_text()


def test_other_layouts_and_interfaces_find_the_same_file(warm, tmp_path):
    shutil.copytree(warm.folder, apart := tmp_path / "apart", ignore=shutil.ignore_patterns("*.pdiparams"))
    for name, value in warm.b.weights.items():
        with (apart / name).open("wb") as stream:
            write_value(stream, value)
    config = inference.Config(str(warm.folder / "inference.pdmodel"), str(warm.file))
    archive = shutil.make_archive(tmp_path / "packed", "gztar", warm.folder)
    for model in jaxexec.load(apart), jaxexec.load(archive), inference.create_predictor(config).model:
        assert is_stored(model, warm)
        np.testing.assert_allclose(model(IDS)[0], warm.want(), atol=1e-3)
    with jaxexec.scope_guard(scope := jaxexec.Scope()):
        jaxexec.load_inference_model(warm.folder)
    assert is_stored(SimpleNamespace(scope=scope), warm) and len(files()) == 1


def test_an_array_of_several_windows_is_checked_to_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(weight_file, "WINDOW", weight_file.HUGE_PAGE)
    array, path = np.arange(1_200_000, dtype="int32"), tmp_path / "file"
    written = WeightFile(path.open("xb+", buffering=0))
    written.finish({"first": written.add(array[:5000]), "long": (piece := written.add(array))})
    file = WeightFile(path.open("rb", buffering=0))
    assert file.holds(file.table.values())
    np.testing.assert_array_equal(file.copy(piece), array)
    flip(path, piece.start + array.nbytes - 1)
    assert not WeightFile(path.open("rb", buffering=0)).holds([piece])
    with pytest.raises(OSError, match="changed"):
        file.copy(piece)


def test_weights_that_are_widened_as_they_are_read(net):
    names = [found.name for found in sharing.stored_variables(net.load().program._source)]
    with net.file.open("wb") as stream:
        for name in names:
            write_value(stream, half := net.b.weights[name].astype("float16"))
            net.b.weights[name] = half.astype("float32")
    net.load()(IDS)
    model = net.load()
    assert is_stored(model, net)
    assert_right(model, net)


@pytest.mark.sweep
@pytest.mark.parametrize("change", ["rewritten", "saved over", "deleted"])
@pytest.mark.parametrize("has_run", [False, True])
def test_a_loaded_model_keeps_its_values_and_a_new_load_gets_the_new_ones(warm, change, has_run, tmp_path):
    model, other = warm.load(), network(tmp_path / "other", seed=1)
    if has_run:
        model(IDS)
    if change == "deleted":
        shutil.rmtree(warm.folder)
    else:
        overwrite(warm.file, other.file.read_bytes()) if change == "rewritten" else other.load().save(warm.folder)
        assert_right(warm.load(), other)
    assert_right(model, warm)


def test_one_changed_number_is_seen(warm):
    table = warm.b.weights[warm.large[0]]
    data, old = warm.file.read_bytes(), table[3].tobytes()
    table[3, 0] += 1
    overwrite(warm.file, data.replace(old, table[3].tobytes()))
    assert_right(warm.load(), warm)


def test_a_damaged_model_is_still_refused(warm):
    overwrite(warm.file, warm.file.read_bytes()[:-5])
    with pytest.raises(jaxexec.FileError, match="truncated"):
        warm.load()


@pytest.mark.sweep
@pytest.mark.parametrize("damage", [*DAMAGE, "a bit of the header", "half written"])
def test_a_damaged_file_is_written_again(warm, damage):
    (path,) = files()
    more = {
        "a bit of the header": lambda path: flip(path, 13),
        "half written": lambda path: overwrite(path, bytes(64) + path.read_bytes()[64:500_000]),
    }
    (DAMAGE | more)[damage](path)
    model = warm.load()
    assert not is_stored(model, warm)
    assert_right(model, warm)
    assert len(files()) == 1 and is_stored(warm.load(), warm)


@pytest.mark.sweep
@on_linux
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("calls", [0, 3])
def test_a_file_that_is_damaged_while_in_use_is_replaced(warm, damage, calls):
    model = warm.load()
    for _ in range(calls):
        model(IDS)
    DAMAGE[damage](*files())
    assert_right(model, warm)


@contextmanager
def during_calls(change, times=1, undo=False):
    """That happens to the file after a run has looked at it, and before its code reads it. Yields the calls."""
    calls, real = [], Executable.__call__

    def call(*arguments):
        calls.append(path := files()[0])
        if len(calls) > times:
            return real(*arguments)
        before, times_before = path.read_bytes(), path.stat()
        change(path)
        outcome = real(*arguments)
        if undo:
            jax.block_until_ready(outcome.results)
            path.write_bytes(before)
            os.utime(path, ns=(times_before.st_atime_ns, times_before.st_mtime_ns))
        return outcome

    with mock.patch.object(Executable, "__call__", call):
        yield calls


def scramble(path):
    overwrite(path, b"\x3c" * path.stat().st_size)


@pytest.mark.sweep
@on_linux
@pytest.mark.parametrize("change", [DAMAGE["truncated"], scramble], ids=["truncated", "scrambled"])
@pytest.mark.parametrize("undo", [False, True])
@pytest.mark.parametrize("way", ["steps", "fast path", "not waiting", "XLA"])
def test_a_call_under_which_the_file_changes_is_made_again(net, change, undo, way):
    model, want = net.load(native=way != "XLA"), net.want(native=way != "XLA")
    for _ in range(3 if way == "fast path" else 1):
        model(IDS)
    feed = IDS.tolist() if way == "steps" else IDS
    with during_calls(change, undo=undo) as calls:
        (got,) = model.on_device(feed) if way == "not waiting" else model(feed)
    np.testing.assert_array_equal(got, want)
    assert len(calls) == 2 and is_stored(net.load(), net)


def test_a_call_that_reads_the_file_has_finished_when_it_returns(net):
    model = net.load(native=False)
    assert all(model.on_device(np.tile(IDS, (128, 1, 1)))[0].value.is_ready() for _ in range(3))


@on_linux
def test_a_file_that_is_touched_during_every_call_is_given_up(warm):
    (model := warm.load())(IDS)
    with during_calls(os.utime, times=10) as calls:
        (got,) = model(IDS)
    np.testing.assert_array_equal(got, warm.want())
    assert len(calls) == 4


@on_linux
def test_an_error_that_wrong_weights_caused_is_not_raised(tmp_path):
    b = Builder()
    table, ids = b.weight(2500, 64), b.input("ids", (-1, 4, 4), "int64")
    rows = b.op("lookup_table_v2", {"Ids": ids, "W": table}, (-1, 4, 4, 64))
    chosen = b.op("cast", {"X": rows}, kind="int64", in_dtype=5, out_dtype=3)  # all 0
    again = b.op("lookup_table_v2", {"Ids": chosen, "W": table}, (-1, 4, 4, 64, 64))
    b.model(b.op("where_index", {"Condition": again}, (-1, 5), kind="int64")).save(tmp_path)  # a host step raises it
    (want,) = (model := jaxexec.load(tmp_path, place=jaxexec.CPUPlace()))(IDS)
    with during_calls(lambda path: overwrite(path, b"\x4b" * path.stat().st_size)):
        np.testing.assert_array_equal(model(IDS)[0], want)


@on_linux
@pytest.mark.parametrize("action", ["writes", "prints"])
def test_a_program_that_cannot_be_repeated_does_not_read_the_file(warm, action, capfd):
    (model := warm.load())(IDS)
    b, want, kept = warm.b, warm.want(), "total"
    if action == "writes":
        total = b.var((2, 64), name=kept, persistable=True)
        b.op("elementwise_add", {"X": total, "Y": warm.out}, out={"Out": total})
        model.scope.var(kept).get_tensor().set(np.zeros((2, 64), "float32"))
    else:
        b.op("print", {"In": warm.out}, message="once")
    with during_calls(scramble):
        (got,) = model.executor.run(b.program(), {"ids": IDS}, [warm.out.name], scope=model.scope)
    np.testing.assert_allclose(got, want, atol=1e-3)
    if action == "writes":
        np.testing.assert_array_equal(model.scope.find_var(kept).get_tensor(), got)
    assert capfd.readouterr().out.count("once") == (action == "prints")


@on_linux
def test_a_write_that_is_under_way_is_waited_for(tmp_path):
    """It has changed the file's times as it started, and does not again."""
    written = WeightFile((path := tmp_path / "file").open("xb+", buffering=0))
    written.add(np.zeros(size := 1 << 26, "uint8"))
    written.finish({"last": (piece := written.add(np.arange(5000)))})
    file, start = WeightFile(path.open("rb", buffering=0)), written.view(weight_file.Piece(64, piece.summary))
    with path.open("rb+", buffering=0) as stream, ThreadPoolExecutor() as pool:
        pool.submit(stream.write, b"\1" * (size + 1000))
        while not start[0]:
            time.sleep(0)
        with mock.patch.object(weight_file, "CLOCK_TICK", 0):
            assert not file.holds([piece])


@on_linux
def test_threads_go_on_calling_while_another_process_damages_the_file(warm):
    script = """
import faulthandler, glob, subprocess, sys, numpy as np, jaxexec
from concurrent.futures import ThreadPoolExecutor
jaxexec._runtime.sharing.MIN_SHARED_BYTES = 1 << 19
ids = np.arange(8192).reshape(-1, 4, 4) % 2500
want = jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace())(ids)[0]
for damage in 2 * [
    "truncate -s 4096 $0",
    "dd if=/dev/urandom of=$0 bs=64k seek=1 count=32 conv=notrunc",
    "cp $0 $0.copy; cp $0.copy $0; rm $0.copy",
]:
    (model := jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace()))(ids)
    (path,) = glob.glob(sys.argv[2])
    assert path in open("/proc/self/maps").read()
    faulthandler.disable()
    faulthandler.enable()  # in the place of jaxexec's handler
    vandal = subprocess.Popen(["sh", "-ec", "sleep 0.03; " + damage, path])

    def serve(call):
        is_last = False
        while not is_last:
            is_last = vandal.poll() is not None
            np.testing.assert_array_equal(call(ids)[0], want)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, [model, model, model.on_device]))
"""
    pattern = files()[0].with_name(f"*{disk.WEIGHTS}")
    done = subprocess.run([sys.executable, "-c", script, warm.folder, pattern], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@on_linux
def test_other_bus_errors_go_where_they_went_before():
    script = f"""
import ctypes, faulthandler, mmap, os, resource, signal, tempfile
from {mapping.__name__} import catch_truncation, mapped
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
file, is_lost = tempfile.TemporaryFile(), ctypes.c_bool()
python = lambda: signal.signal(signal.SIGBUS, lambda *_: os._exit(7))
on, off, ours = faulthandler.enable, faulthandler.disable, catch_truncation
for steps in [], [on], [ours, on], [on, ours, off], 5 * [ours, on, ours, off], [python]:
    if not os.fork():
        signal.alarm(20)
        file.truncate(8192)
        for step in steps:
            step()
        guarded = mapped(file, 0, 0, is_lost)
        mapped(file, 0, 0, is_lost)  # which leaves its addresses to the next
        other = mmap.mmap(file.fileno(), 0)
        file.truncate(0)
        print(guarded[5000], is_lost.value, end=" ", flush=True)
        signal.raise_signal(signal.SIGBUS) if python in steps else other[5000]
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == [*5 * [f"0 True {-signal.SIGBUS}"], "0 True 7"], done.stderr
    assert done.stderr.count("Fatal Python error: Bus error") == 2


@on_linux
def test_a_weight_that_is_nowhere_any_more_is_an_error(warm):
    (model := warm.load())(IDS)
    flip(warm.file, -3000)
    DAMAGE["emptied"](*files())
    with pytest.raises(jaxexec.FileError, match=r"is lost.*Load the model again"):
        model(IDS)


@on_linux
def test_copying_the_cache_over_itself_loses_nothing(warm):
    (model := warm.load())(IDS)
    shutil.rmtree(warm.folder)
    files()[0].write_bytes(files()[0].read_bytes())
    assert_right(model, warm)


def test_another_users_file_is_not_used(warm, monkeypatch):
    strangers = files()[0].stat().st_ino
    monkeypatch.setattr(disk, "is_trusted", lambda status: status.st_ino != strangers)
    model = warm.load()
    assert not is_stored(model, warm)
    assert_right(model, warm)


@pytest.mark.parametrize(
    "obstacle", ["off", "not wanted", "no handler", "no folder", "nearly full", "filling up", "locked"]
)
def test_they_stay_private_where_no_file_can_be_written(net, obstacle, cache, monkeypatch):
    def write(self, start, data, real=WeightFile._write):
        if start > 1_500_000:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(self, start, data)

    if obstacle == "off":
        monkeypatch.setenv("JAXEXEC_CACHE_DIR", "")
    elif obstacle == "not wanted":
        monkeypatch.setenv("JAXEXEC_SHARE_WEIGHTS", "0")
    elif obstacle == "no handler":
        monkeypatch.setattr(sharing, "survives_truncation", lambda: False)
    elif obstacle == "no folder":
        cache.write_text("a file stands in its place")
    elif obstacle == "nearly full":
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1 << 20))
    elif obstacle == "filling up":
        monkeypatch.setattr(WeightFile, "_write", write)
    model = net.load()
    if obstacle == "locked":
        monkeypatch.setattr(weight_cache, "MAX_WAIT", 0.01)
        with sharing._LOADED[model.scope.find_var(net.large[0])]._cache.locked(), ThreadPoolExecutor() as pool:
            pool.submit(model, IDS).result()
    assert_right(model, net)
    assert not any(path.stat().st_size for path in files()) or sys.platform == "win32"  # which deletes no open file


def test_a_model_from_memory_is_never_written(net):
    assert_right(jaxexec.load((net.folder / "inference.pdmodel").read_bytes(), net.file.read_bytes()), net)
    assert not files()


def test_a_weight_that_is_set_is_private(warm):
    (model := warm.load())(IDS)
    untouched, before = warm.load(), warm.want()
    for name in warm.large:
        warm.b.weights[name] = -warm.b.weights[name]
        model.scope.find_var(name).get_tensor().set(warm.b.weights[name])
    assert_right(model, warm)
    np.testing.assert_array_equal(untouched(IDS)[0], before)
    assert len(files()) == 1


def test_every_other_use_gets_the_values(warm):
    original, model = warm.file.read_bytes(), warm.load()
    model(IDS)
    model.save(warm.folder)
    assert warm.file.read_bytes() == original
    assert_right(pickle.loads(pickle.dumps(model)), warm)
    for name, value in model.to_jax()[1].items():
        np.testing.assert_array_equal(value, warm.b.weights[name])
    for _ in range(3):
        fetched = model.executor.run(model.program, {"ids": IDS}, [warm.out.name, *warm.large], scope=model.scope)
        for name, value in zip(warm.large, fetched[1:]):
            np.testing.assert_array_equal(value, warm.b.weights[name])
            value += 1
    assert_right(model, warm)
    assert_right(warm.load(precision="bfloat16"), warm, precision="bfloat16")
    on_two = jaxexec.load(warm.folder, place=[jaxexec.CPUPlace(0), jaxexec.CPUPlace(1)])
    np.testing.assert_allclose(on_two(IDS)[0], warm.want(), atol=1e-3)
    assert_right(eager := warm.load(mode="eager"), warm, mode="eager")
    assert not any(isinstance(eager.scope.find_var(name).held, Stored) for name in warm.large)


def test_a_step_that_updates_them_leaves_the_file_alone(warm):
    (model := warm.load())(IDS)
    b, before = Builder(), files()[0].read_bytes()
    for name in warm.large:
        weight = b.var(warm.b.weights[name].shape, name=name, persistable=True)
        b.op("scale", {"X": weight}, out={"Out": weight}, scale=2.0)
        warm.b.weights[name] = warm.b.weights[name] * 8
    for _ in range(3):
        model.executor.run(b.program(), scope=model.scope)
    assert_right(model, warm)
    assert [path.read_bytes() for path in files()] == [before]


def test_loads_that_start_together_write_one_file(net):
    models = [net.load() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda model: model(IDS), models))
    assert len(files()) == 1 and all(is_stored(model, net) for model in models)


def test_the_limit_spares_code_and_the_latest_models(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(disk, "MAX_WEIGHT_BYTES", 1)
    monkeypatch.setattr(disk, "MIN_WEIGHT_FILES", 1)
    monkeypatch.setattr(disk, "MAX_CODE_BYTES", 1 << 20)
    for seed in range(2):
        (net := network(tmp_path / str(seed), seed)).load()(IDS)
        gc.collect()
    model = net.load(compile=False)
    assert is_stored(model, net)
    assert_right(model, net)
    del model
    gc.collect()
    assert main(["cache"]) == 0 and "1 files of weights" in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0 and not list((tmp_path / "cache").iterdir())


@on_linux
def test_a_model_that_is_loaded_before_a_fork_maps_what_warmup_left(net):
    assert main(["warmup", str(net.folder), "--place", "cpu", "--shape", "ids=2,4,4"]) == 0
    script = """
import os, sys, numpy as np, jaxexec
jaxexec._runtime.sharing.MIN_SHARED_BYTES = 1 << 19
model = jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace(), compile=False)
if os.fork():
    sys.exit(os.wait()[1] != 0)
print(model(np.arange(32).reshape(2, 4, 4))[0].sum(), sys.argv[2] in open("/proc/self/maps").read())
"""
    done = subprocess.run([sys.executable, "-c", script, net.folder, *files()], capture_output=True, text=True)
    assert done.stdout.split() == [str(net.want().sum()), "True"], done.stderr


@on_linux
def test_a_model_that_has_run_before_a_fork_stays_mapped_and_guarded(net):
    script = """
import os, sys, jax, numpy as np, jaxexec
from jaxexec._compiler.executable import Executable
jaxexec._runtime.sharing.MIN_SHARED_BYTES = 1 << 19
model, ids = jaxexec.load(sys.argv[1], place=jaxexec.CPUPlace()), np.arange(32).reshape(2, 4, 4)
(want,), (prepared,) = model(ids), model.executor._programs.values()

def large_forms():
    leaves = jax.tree.leaves(list(prepared._weights(model.scope, stamps := {}).values()))
    return [leaf.unsafe_buffer_pointer() for leaf in leaves if leaf.nbytes > 1 << 16], *stamps

def truncating(*arguments, call=Executable.__call__):
    os.truncate(file._stream.name, 0)
    Executable.__call__ = call
    return call(*arguments)

addresses, file = large_forms()
if os.fork():
    assert os.wait()[1] == 0
else:
    np.testing.assert_array_equal(model(ids)[0], want)
    assert large_forms() == (addresses, file)
    Executable.__call__ = truncating
np.testing.assert_array_equal(model(ids)[0], want)
assert large_forms()[1] is not file
"""
    done = subprocess.run([sys.executable, "-c", script, net.folder], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
