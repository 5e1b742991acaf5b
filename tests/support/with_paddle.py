"""Static-graph scripts that compare jaxexec with Paddle. `test_paddle_objects.py` runs them beside a real Paddle."""

import contextlib
import pickle
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import optax
import pytest

import jaxexec
from jaxexec import demo

import jax  # isort: skip
import paddle  # isort: skip  # Paddle 2.6 must come after jaxexec
from paddle import nn, static  # isort: skip
import every_layer  # isort: skip

IS_PIR = paddle.__version__ >= "3"
RANDOM = np.random.RandomState(0)
BATCHES = [{"x": RANDOM.rand(4, 1, 6, 6).astype("float32"), "y": RANDOM.randint(0, 3, (4, 1))} for _ in range(4)]
IMAGES = {"x": BATCHES[0]["x"]}


def assert_close(got, want):
    for one, other in zip(got, want, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-4, atol=1e-5, strict=True)


def classifier(dropout=0.0):
    x, y = static.data("x", [-1, 1, 6, 6]), static.data("y", [-1, 1], "int64")
    body = nn.Sequential(nn.Conv2D(1, 2, 3, bias_attr=False), nn.BatchNorm2D(2), nn.ReLU(), nn.Flatten())
    hidden = nn.Dropout(dropout)(body(x))
    logits = nn.Linear(32, 3, nn.initializer.Assign(RANDOM.randn(32, 3).astype("float32") / 4))(hidden)
    loss = nn.functional.cross_entropy(logits, y)
    schedule = paddle.optimizer.lr.StepDecay(0.05, 1, 0.5)
    paddle.optimizer.Adam(schedule).minimize(loss)
    return x, hidden, logits, loss, schedule


def start_both():
    """Both executors, after the startup program, with jaxexec's random draws in both scopes."""
    ours, theirs = jaxexec.Executor(paddle.CPUPlace()), static.Executor(paddle.CPUPlace())
    for exe in (ours, theirs):
        exe.run(static.default_startup_program())
    for name in jaxexec.global_scope().local_var_names():
        value = np.array(jaxexec.global_scope().find_var(name).get_tensor())
        static.global_scope().find_var(name).get_tensor().set(value, paddle.CPUPlace())
    return ours, theirs


def paddle_infers(prefix, feed):
    with static.scope_guard(static.Scope()):
        exe = static.Executor(paddle.CPUPlace())
        program, feeds, fetches = static.load_inference_model(str(prefix), exe)
        return exe.run(program, dict(zip(feeds, feed, strict=True)), fetches)


def training(folder):
    _, _, logits, loss, schedule = classifier()
    ours, theirs = start_both()
    for step, batch in enumerate(BATCHES):
        compiles = ours.cache_info().compiles
        got = ours.run(feed=batch, fetch_list=[loss], use_program_cache=step == 2)
        assert_close(got, theirs.run(feed=batch, fetch_list=[loss]))
        assert step == 0 or ours.cache_info().compiles == compiles
        schedule.step()
    program = static.default_main_program() if IS_PIR else static.CompiledProgram(static.default_main_program())
    assert_close(ours.run(program, [batch], [[logits], loss]), theirs.run(program, batch, [logits, loss]))


def evaluating(folder):
    x = static.data("x", [-1, 1, 6, 6])
    out = nn.Sequential(nn.BatchNorm2D(1), nn.Dropout())(x)
    if IS_PIR:
        mapping = paddle.pir.IrMapping()
        test = static.default_main_program().clone(mapping)
        test.set_is_test_attr()
    else:
        test = static.default_main_program().clone(for_test=True)
    paddle.optimizer.SGD(paddle.optimizer.lr.StepDecay(0.1, 1)).minimize(out.mean())
    ours, theirs = start_both()
    fetch = [mapping.look_up(out) if IS_PIR else out]
    assert_close(ours.run(test, IMAGES, fetch), theirs.run(test, IMAGES, fetch))


def changing(folder):
    x = static.data("x", [64])
    exe, feed = jaxexec.Executor("cpu"), {"x": np.ones(64, "float32")}
    dropped = nn.functional.dropout(x * 2, 0.5)
    assert set(exe.run(None, feed, [dropped])[0]) == {0, 4}
    more = dropped + 1
    assert set(exe.run(None, feed, [more], use_program_cache=True)[0]) == {1, 5}
    for op in static.default_main_program().global_block().ops:
        if op.has_attr("is_test"):
            (op.set_bool_attr if IS_PIR else op._set_attr)("is_test", True)
    if not IS_PIR:
        static.default_main_program().desc.flush()  # which makes Paddle forget that the program has changed
    with pytest.warns(UserWarning, match="label"):
        assert set(exe.run(None, feed | {"label": 0}, [more])[0]) == {3}
    other = static.Program()
    with static.program_guard(other):
        foreign = static.data("z", [1]) * 3
    with pytest.raises(jaxexec.Error, match=r"another program|no variable"):
        exe.run(None, feed, [foreign])
    with pytest.raises(jaxexec.Error, match=r"jaxexec\.Scope"):
        exe.run(None, feed, [more], scope=static.global_scope())


def control_flow(folder):
    x, trips = static.data("x", [2, 3]), static.data("trips", [1], "int64")
    layer = nn.Linear(3, 3)
    start = layer(x)

    def trip(count, state):
        return count + 1, paddle.tanh(layer(state))

    _, state = static.nn.while_loop(lambda count, _: count < trips, trip, [paddle.full([1], 0, "int64"), start * 2])
    out = static.nn.cond(trips > 1, lambda: paddle.sin(state) * start, lambda: state * state)
    loss = paddle.mean(out)
    paddle.optimizer.SGD(0.5).minimize(loss)
    ours, theirs = start_both()
    for count in (3, 1, 2):
        feed = {"x": RANDOM.rand(2, 3).astype("float32"), "trips": np.array([count])}
        assert_close(ours.run(None, feed, [loss]), theirs.run(None, feed, [loss]))
    jaxexec.save_inference_model(folder / "model", [x, trips], [out], ours)
    assert_close(paddle_infers(folder / "model", feed.values()), ours.run(None, feed, [out]))


def resuming(folder):
    *_, loss, _ = classifier()
    ours, theirs = start_both()
    main = static.default_main_program()
    for filename in (None, "all"):
        ours.run(main, BATCHES[0])
        jaxexec.save_persistables(ours, folder / "ours", main, filename)
        static.load_vars(theirs, str(folder / "ours"), main, predicate=static.io.is_persistable, filename=filename)
        for batch in BATCHES[:2]:
            assert_close(ours.run(main, batch, [loss]), theirs.run(main, batch, [loss]))
        (folder / "theirs").mkdir(exist_ok=True)
        static.save_vars(theirs, str(folder / "theirs"), main, predicate=static.io.is_persistable, filename=filename)
        with jaxexec.scope_guard(jaxexec.Scope()):
            jaxexec.load_persistables(ours, folder / "theirs", main, filename)
            for batch in BATCHES[2:]:
                assert_close(ours.run(main, batch, [loss]), theirs.run(main, batch, [loss]))


def inference_model(folder):
    x, hidden, logits, _, _ = classifier(dropout=0.5)
    ours, theirs = start_both()
    jaxexec.save_inference_model(folder / "ours", [x], [logits, hidden], ours)
    static.save_inference_model(str(folder / "theirs"), [x], [logits, hidden], theirs)
    want = paddle_infers(folder / "theirs", IMAGES.values())
    assert_close(paddle_infers(folder / "ours", IMAGES.values()), want)
    assert_close(jaxexec.load(folder / "ours")(**IMAGES), want)
    suffix = ".json" if IS_PIR else ".pdmodel"
    assert b"with_paddle" not in (folder / f"ours{suffix}").read_bytes()
    config = paddle.inference.Config(str(folder / f"ours{suffix}"), str(folder / "ours.pdiparams"))
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(IMAGES["x"])
    predictor.run()
    assert_close([predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()], want)

    jaxexec.save_inference_model(folder / "head", hidden, logits, ours)
    assert_close(paddle_infers(folder / "head", want[1:]), want[:1])
    whole = jaxexec.load(folder / "theirs")
    jaxexec.load(folder / "theirs", outputs=whole.outputs[1].name).save(folder / "body")
    assert_close(paddle_infers(folder / "body/inference", IMAGES.values()), want[1:])


def checkpoints(folder):
    with paddle.base.dygraph.guard():
        net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1D(4))
        x = paddle.rand([2, 3])
        net.eval()
        paddle.jit.save(net, str(folder / "net"), [static.InputSpec([None, 3], name="x")])
        optimizer = paddle.optimizer.Adam(paddle.optimizer.lr.StepDecay(0.1, 2), parameters=net.parameters())
        net(x).square().sum().backward()
        optimizer.step()
        for protocol in (2, 4):
            paddle.save(net.state_dict(), str(folder / "net.pdparams"), protocol)
            assert_close(jaxexec.load(folder / "net", params=folder / "net.pdparams")(x.numpy()), [net(x).numpy()])
        half = paddle.to_tensor([1.5, -2.0]).astype("bfloat16")
        paddle.save({"state": optimizer.state_dict(), "half": half}, str(folder / "nested.pdopt"))
        paddle.save(optimizer.state_dict(), str(folder / "net.pdopt"))
        nested, state = (jaxexec.load_checkpoint(folder / name) for name in ("nested.pdopt", "net.pdopt"))
        assert nested["half"].tolist() == [1.5, -2] and state["LR_Scheduler"] == optimizer.state_dict()["LR_Scheduler"]
        np.testing.assert_equal(nested["state"], dict(state))

        jaxexec.save_checkpoint(state, folder / "again.pdopt")
        optimizer.set_state_dict(paddle.load(str(folder / "again.pdopt")))
        params = jax.tree.map(
            lambda weight: jax.numpy.array(weight) * 2, jaxexec.load_checkpoint(folder / "net.pdparams")
        )
        params["half"] = nested["half"]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(jaxexec._formats.checkpoints, "MAX_PIECE", 20)
            jaxexec.save_checkpoint(params, folder / "twice.pdparams", protocol=2)
        assert "0.weight@@.2" in pickle.loads((folder / "twice.pdparams").read_bytes())
        loaded = paddle.load(str(folder / "twice.pdparams"))
        assert loaded.pop("half").dtype == paddle.bfloat16 and params.pop("half") is not None
        assert net.set_state_dict(loaded) == ([], [])
        assert_close(jaxexec.load(folder / "net", params=params)(x.numpy()), [net(x).numpy()])

        exported = jaxexec.load(folder / "net", params=folder / "net.pdparams" if IS_PIR else None)
        jaxexec.save_checkpoint(exported.to_jax()[1], folder / "named.pdparams", protocol=5)
        assert net.set_state_dict(paddle.load(str(folder / "named.pdparams"))) == ([], [])
        assert_close(exported(x.numpy()), [net(x).numpy()])


def no_layer_is_missed(folder):
    with paddle.base.dygraph.guard():
        assert not (missed := every_layer.uncovered()), f"add {missed} to every_layer.py"


def layers(folder):
    """The folder is named after the family."""
    with paddle.base.dygraph.guard():
        paddle.seed(0)
        family = every_layer.BucketDispatcher(every_layer.FAMILIES[folder.name])
        family.eval()
        inputs = [every_layer.INPUTS[name] for name in family.names]
        specs = [static.InputSpec([None, *x.shape[1:]], x.dtype, f"x{number}") for number, x in enumerate(inputs)]
        paddle.jit.save(family, str(folder / "inference"), [specs])
    want = paddle_infers(folder / "inference", inputs)
    for label, one, other in zip(family.labels, jaxexec.load(folder)(*inputs), want, strict=True):
        np.testing.assert_allclose(one, other, rtol=2e-4, atol=1e-5, strict=True, equal_nan=False, err_msg=label)


def recurrent_round_trip(folder):
    """Paddle 3 declares a dropout state that it does not save, so a file that held one would not load."""
    with paddle.base.dygraph.guard():
        net = nn.LSTM(4, 3, 2, dropout=0.5)
        paddle.jit.save(net, str(folder / "net"), [static.InputSpec([None, None, 4], name="x")])
    x, model = every_layer.INPUTS["steps"], jaxexec.load(folder / "net")
    want = paddle_infers(folder / "net", [x])
    fn, params = model.to_jax()
    assert_close(fn(params, x), want)
    jaxexec.load(folder / "net", outputs=model.outputs[0].name).save(folder / "cut", params)
    assert_close(paddle_infers(folder / "cut/inference", [x]), want[:1])


def file_ops(folder):
    """Only a ProgramDesc can be given these ops."""
    block = static.default_main_program().global_block()
    x, feed = static.data("x", [2, 3]), {"x": RANDOM.rand(2, 3).astype("float32")}
    path = {"file_path": str(folder / "value")}
    block.append_op(type="save", inputs={"X": x}, attrs=path | {"save_as_fp16": True})
    both = {"file_path": str(folder / "both")}
    unused = block.create_var(type=paddle.base.core.VarDesc.VarType.RAW)
    block.append_op(type="save_combine", inputs={"X": [x, x * 2]}, outputs={"Y": unused}, attrs=both)
    loading = static.Program()
    block = loading.global_block()
    outs = [block.create_var(name=f"out{number}", dtype="float32", persistable=True) for number in range(4)]
    block.append_op(type="load", outputs={"Out": "out0"}, attrs=path)
    block.append_op(type="load", outputs={"Out": "out1"}, attrs=path | {"seek": 1, "shape": [2, 2]})
    block.append_op(type="load_combine", outputs={"Out": ["out2", "out3"]}, attrs=both | {"load_as_fp16": True})
    ours, theirs = jaxexec.Executor(allow_files=folder), static.Executor(paddle.CPUPlace())
    written = []
    for exe in (theirs, ours):
        exe.run(None, feed)
        written.append([(folder / name).read_bytes() for name in ("value", "both")])
    assert written[0] == written[1]
    assert_close(ours.run(loading, {}, outs), theirs.run(loading, {}, [out.name for out in outs]))


def fine_tuning(folder):
    """The embedded model is PIR, which only Paddle 3 loads."""
    model, (images, labels, *_) = jaxexec.load(demo.folder()), demo.samples()
    fn, params = model.to_jax()
    optimizer = optax.sgd(0.01)

    def loss(params):
        return -jax.numpy.log(fn(params, images[:8])[0][np.arange(8), (labels[:8] + 1) % 5] + 1e-6).mean()

    step = jax.jit(jax.value_and_grad(loss))
    before, gradients = step(params)
    tuned = optax.apply_updates(params, optimizer.update(gradients, optimizer.init(params))[0])
    assert step(tuned)[0] < before
    model.save(folder / "tuned", tuned)
    assert_close(paddle_infers(folder / "tuned/inference", [images]), jax.jit(fn)(tuned, images))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    paddle.enable_static()
    root, *names = sys.argv[1:]
    for name in names:
        (folder := Path(root, name)).mkdir()
        with contextlib.ExitStack() as guards:
            guards.enter_context(static.program_guard(static.Program(), static.Program()))
            guards.enter_context(static.scope_guard(static.Scope()))
            guards.enter_context(jaxexec.scope_guard(jaxexec.Scope()))
            jaxexec.seed(0)
            try:
                (layers if name in every_layer.FAMILIES else globals()[name])(folder)
                (folder / "outcome").write_text("passed")
            except (Exception, pytest.fail.Exception):
                (folder / "outcome").write_text(traceback.format_exc())
