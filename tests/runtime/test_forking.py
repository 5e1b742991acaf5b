"""A forked child starts XLA anew, or says why it cannot. It never hangs."""

import sys
import textwrap
from pathlib import Path

import pytest
from saved_models import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a child cannot start XLA anew")

TESTS = Path(__file__).parents[1]
PRELUDE = f"""
import ctypes, faulthandler, os, signal, sys, threading
sys.path.insert(0, {str(TESTS / "support")!r})
import jax, numpy as np, psutil, jaxexec
from jaxexec import demo
from programs import Builder
from saved_models import MODELS, assert_close, recorded

def forked(function, fork=os.fork):
    sys.stdout.flush()
    if not (child := fork()):
        faulthandler.register(signal.SIGALRM, chain=True)  # to show where it hangs
        signal.alarm(60)
        function()
        sys.exit()  # as gunicorn's workers do, and so through every exit handler and destructor
    assert (status := os.waitpid(child, 0)[1]) == 0, (function, status)

def refusal(function, *args):
    try:
        function(*args)
    except jaxexec.Error as error:
        return str(error)

def load(**options):
    return jaxexec.load(demo.folder(), place=options.pop("place", jaxexec.CPUPlace()), **options)

images, reader = demo.samples().images[:4], {str(TESTS / "recorded" / "reader.pdmodel")!r}
"""


def run(code):
    return run_python(PRELUDE + textwrap.dedent(code))


def test_a_child_goes_on_where_its_parent_was():
    run("""
        served = load(compile=False)
        served.warmup([{"image": (range(1, 9), 1, 28, 28)}])
        b = Builder()
        total, x = b.weight(3, low=0, high=0), b.input("x", (-1,))
        step = b.runner(b.op("elementwise_add", {"X": total, "Y": x}, out={"Out": total}))
        ones, committed = jax.numpy.ones(3), jax.device_put(images, jaxexec.CPUPlace().device)
        step(x=ones)
        (expected,), (kept,), compiles = served(images), served.on_device(images), served.cache_info().compiles

        def addresses():
            (prepared,) = served.executor._programs.values()
            return [leaf.unsafe_buffer_pointer() for leaf in jax.tree.leaves(prepared._weights(served.scope, {}))]

        shared = addresses()

        @forked
        def child():
            for count in 4, 3, 4, 4:
                np.testing.assert_array_equal(served(images[:count])[0], expected[:count])
            assert served.cache_info().compiles == compiles and shared and addresses() == shared
            assert_close([kept, *step(x=ones), *step(x=ones)], [expected, np.float32([2] * 3), np.float32([3] * 3)])
            assert_close(load(native=False)(images), [expected])  # which it must lower and compile
            assert "before the fork" in refusal(jax.numpy.sin, committed)
            forked(lambda: assert_close(served(images), [expected]))

        forked(lambda: None)
        assert_close([*served(images), *step(x=ones)], [expected, np.float32([2] * 3)])
    """)


def test_a_child_that_cannot_start_xla_says_why():
    run("""
        model, entered, leave = load(), threading.Event(), threading.Event()

        def is_refused(because):
            assert because in (message := refusal(model, images)) and "spawn" in message
            model.close()

        def wait(*_):
            entered.set()
            leave.wait()

        def while_waiting_in(function, *args):
            entered.clear(), leave.clear()
            (thread := threading.Thread(target=function, args=args)).start()
            entered.wait()
            forked(lambda: is_refused("at work"))
            leave.set()
            thread.join()

        jax.numpy.ones(2)  # XLA starts without jaxexec
        while_waiting_in(jax.jit(wait))
        model.register_input_hook(wait, ["pd_op.softmax", "softmax"])
        while_waiting_in(model, images)
        forked(lambda: (is_refused("fork handlers"), os._exit(0)), ctypes.PyDLL(None).fork)  # as a server in C may
        import jax.extend.backend
        clients = jax.extend.backend.backends()
        jax.extend.backend.backends = lambda: clients | {"cuda": None}
        forked(lambda: is_refused("accelerator"))
    """)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options", ["native=False", "mode='eager'", "place=[jaxexec.CPUPlace(0), jaxexec.CPUPlace(1)]"]
)
def test_every_way_to_run_goes_on_in_a_child(options):
    run(f"""
        model, branching = load({options}), jaxexec.load(MODELS / "pir/branching", {options})
        (feed, results), (expected,) = recorded("pir"), model(images)
        (kept,), on_device = model.on_device(images), jax.numpy.asarray(images)
        odd = [jax.numpy.ones(shape, dtype).T for shape in [(), (0, 2), (300, 200)] for dtype in ("bfloat16", "bool")]

        @forked
        def child():
            for given in images, on_device, on_device, on_device, images[:2]:
                assert_close(model(given), [expected[: len(given)]])
            assert_close([kept], [expected])
            assert all(np.asarray(array).all() for array in odd)
            assert_close(branching(**feed), results)
            assert_close(jax.numpy.linalg.cholesky(np.eye(2, dtype="f") * 4), np.eye(2, dtype="f") * 2)
            assert "calls back" in refusal(jax.jit(lambda: jax.debug.print("")))
    """)


@pytest.mark.sweep
def test_a_child_uses_the_disk_cache_and_fills_it(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXEXEC_CACHE_DIR", str(tmp_path))
    run("""
        load(native=False).warmup([{"image": images}])
        model = load(native=False, compile=False)
        (expected,) = model(images)
        for entry in os.scandir(os.environ["JAXEXEC_CACHE_DIR"]):
            os.unlink(entry)

        @forked
        def child():
            assert_close(model(images), [expected])
            model.warmup([{"image": images[:1]}])
            (compiler,) = psutil.Process().children()
            compiler.kill()  # it ends by itself too, when it has been idle
            model.warmup([{"image": images[:2]}])

        assert_close(load(native=False, compile=False)(images[:2]), [expected[:2]])
    """)


@pytest.mark.sweep
def test_a_child_attaches_its_own_reader():
    run("""
        executor, program = jaxexec.Executor(), jaxexec.Program.parse_from_string(open(reader, "rb").read())
        batches = [(np.ones((1, 3), "float32"), np.ones((1, 1), "int64"))] * 3
        executor.attach_reader("create_py_reader_0", batches)
        expected = executor.run(program, fetch_list=["out"])

        @forked
        def child():
            assert "Attach it again" in refusal(executor.run, program, None, ["out"])
            executor.attach_reader("create_py_reader_0", batches)
            assert_close(executor.run(program, fetch_list=["out"]), expected)
    """)


@pytest.mark.sweep
def test_a_pool_that_forks_at_once_after_each_call_never_hangs():
    run("""
        import multiprocessing
        model = load()
        (expected,) = model(images)

        def call(count):
            return model(images[:count])[0]

        for _ in range(5):
            model.on_device(images)
            with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
                assert_close(pool.map_async(call, [1, 2, 3], 1).get(120), [expected[:count] for count in (1, 2, 3)])
    """)
