"""`.pdparams` files, and models with other parameters. `test_paddle_objects.py` exchanges such files with Paddle."""

import copy
import os
import pickle
import shutil
from collections import OrderedDict

import jax
import numpy as np
import pytest
import safetensors.numpy
from programs import Builder
from saved_models import MODELS, assert_close, files_of, recorded
from test_mutations import assert_loads_or_refuses, change_bytes

import jaxexec
from jaxexec import demo
from jaxexec._core.vartype import BFLOAT16
from jaxexec._formats import checkpoints

WEIGHT = np.arange(12, dtype="float32").reshape(3, 4)
TABLE = {"StructuredToParameterName@@": {"fc.weight": "linear_0.w_0"}}


class Reduced:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def as_paddle_writes(protocol):
    entries = {
        "fc.weight": np.asfortranarray(WEIGHT),
        "half": np.array([0x3FC0], "uint16"),
        "empty": np.zeros((0, 2), "int64"),
        "master_weights": OrderedDict(w=Reduced(tuple, (("w_fp32", WEIGHT),))),
        "static": [Reduced(eval, ("data", {"data": WEIGHT.astype(">f4")}))],
        "LR_Scheduler": {"last_epoch": 3, "last_lr": np.float64(0.5)},
        "big@@.0": WEIGHT.ravel()[:8],
        "big@@.1": WEIGHT.ravel()[8:],
        "UnpackBigParamInfor@@": {"big": {"OriginShape": (3, 4), "slices": ["big@@.0", "big@@.1"]}},
    }
    return pickle.dumps(entries | TABLE, protocol)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_reading_and_writing(protocol, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "MAX_PIECE", 20)
    first = jaxexec.load_checkpoint(as_paddle_writes(protocol))
    jaxexec.save_checkpoint(jax.tree.map(lambda leaf: leaf, first), path := tmp_path / "new/a.pdparams", protocol)
    written = pickle.loads(path.read_bytes())
    assert ("big@@.2" in written) == (protocol < 4) and written["half"].dtype == np.uint16
    for found in (first, jaxexec.load_checkpoint(path)):
        assert found.keys() == {"fc.weight", "half", "empty", "master_weights", "static", "LR_Scheduler", "big"}
        for array in (
            found.by_variable()["linear_0.w_0"],
            found["big"],
            found["master_weights"]["w"],
            *found["static"],
        ):
            np.testing.assert_array_equal(array, WEIGHT, strict=True)
            assert array.flags.writeable
        assert found["half"].dtype == BFLOAT16 and found["half"].tolist() == [1.5]
        assert found["empty"].shape == (0, 2) and found["LR_Scheduler"] == {"last_epoch": 3, "last_lr": 0.5}


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_changed_checkpoint_loads_or_is_refused(protocol):
    assert_loads_or_refuses(jaxexec.load_checkpoint, as_paddle_writes(protocol), change_bytes)


def test_protocol_5_with_any_strides():
    cube = np.arange(24.0).reshape(2, 3, 4)
    state = {"turned": cube.transpose(1, 2, 0), "sliced": cube[:, ::2], "scalar": np.array(2), "fixed": cube.copy()}
    state["fixed"].flags.writeable = False
    np.testing.assert_equal(dict(jaxexec.load_checkpoint(pickle.dumps(state, 5))), state)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float16", "float32", "bfloat16", "float8_e4m3fn"])
def test_safetensors(dtype):
    data = safetensors.numpy.save({"w": WEIGHT.astype(dtype), "none": np.zeros((0, 2))})
    end = 8 + int.from_bytes(data[:8], "little")
    like_a_pickle = (0x280).to_bytes(8, "little") + data[8:end].ljust(0x280) + data[end:]
    for each in (data, like_a_pickle):
        found = jaxexec.load_checkpoint(each)
        np.testing.assert_array_equal(found["w"], WEIGHT.astype(dtype), strict=True)
        assert found["w"].flags.writeable and found["none"].shape == (0, 2)
    with pytest.raises(jaxexec.Error, match="truncated"):
        jaxexec.load_checkpoint(data[:-1])


def test_changed_safetensors_load_or_are_refused():
    assert_loads_or_refuses(jaxexec.load_checkpoint, safetensors.numpy.save({"w": WEIGHT}), change_bytes)


def test_a_checkpoint_runs_no_code(tmp_path):
    made = str(tmp_path / "made")
    for call in (Reduced(os.mkdir, (made,)), Reduced(eval, (f"__import__('os').mkdir({made!r})", {}))):
        with pytest.raises(jaxexec.Error):
            jaxexec.load_checkpoint(pickle.dumps({"w": call}))
    assert not os.path.exists(made)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (pickle.dumps({"w": np.array([None])}), "only arrays of numbers"),
        (pickle.dumps({"w": range(3)}), "builtins.range"),
        (pickle.dumps([WEIGHT]), "not a dict"),
        (as_paddle_writes(4)[:-40], "truncated"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "damaged"),
        (b"", "empty"),
        (files_of("desc")[1].read_bytes(), "jaxexec.load"),
    ],
    ids=["objects", "class", "list", "cut", "memo", "empty", "weights"],
)
def test_what_is_not_a_checkpoint(data, words):
    with pytest.raises(jaxexec.Error, match=words):
        jaxexec.load_checkpoint(data)


@pytest.mark.parametrize("params", [{"w": object()}, {"w": np.array(["a"])}, "a.pdparams"])
def test_what_a_checkpoint_cannot_hold(params, tmp_path):
    with pytest.raises(jaxexec.Error, match="checkpoint"):
        jaxexec.save_checkpoint(params, tmp_path / "a.pdparams")
    assert not os.listdir(tmp_path)


def weights_of(model):
    return {name: np.array(model.scope.find_var(name).get_tensor()) for name in model.scope.local_var_names()}


def test_a_checkpoint_stands_in_for_the_weights(form, tmp_path):
    weights = weights_of(jaxexec.load(MODELS / form / "branching"))
    names = {f"layer.{number}": name for number, name in enumerate(weights)}
    entries = {key: weights[name].astype("float64") for key, name in names.items()}
    jaxexec.save_checkpoint(entries | {"StructuredToParameterName@@": names}, path := tmp_path / "best.pdparams")
    feed, expected = recorded(form)
    for params in (path, jaxexec.load_checkpoint(path), weights):
        assert_close(jaxexec.load(files_of(form)[0].read_bytes(), params=params)(**feed), expected)


def test_layer_names_are_kept(tmp_path):
    folder, path = shutil.copytree(demo.folder(), tmp_path / "model"), tmp_path / "best.pdparams"
    plain = jaxexec.load(folder).to_jax()[1]
    names = {f"layer.{number}": name for number, name in enumerate(plain)}
    info = {name: {"structured_name": key} for key, name in names.items()}
    (folder / "inference.pdiparams.info").write_bytes(pickle.dumps(info, 2))
    jaxexec.load(folder).save(tmp_path / "again")
    params = copy.deepcopy(jaxexec.load(tmp_path / "again").to_jax()[1])
    assert b"jaxexec" not in pickle.dumps(list(params))
    doubled = jax.jit(lambda *trees: jax.tree.map(jax.numpy.add, *trees))({**params}, plain)
    jaxexec.save_checkpoint(doubled, path)
    saved = jaxexec.load_checkpoint(path)
    assert saved.keys() == names.keys() and saved.variable_names == names

    renumbered = saved | {"StructuredToParameterName@@": dict.fromkeys(names, "other")}
    for given in (path, renumbered, safetensors.numpy.save(dict(saved))):
        assert_close([weights_of(jaxexec.load(folder, params=given))["linear_0.w_0"]], [plain["linear_0.w_0"] * 2])
    (folder / "inference.pdiparams.info").write_bytes(b"damaged")
    jaxexec.save_checkpoint(jaxexec.load(folder, params=path).to_jax()[1], path)
    assert jaxexec.load_checkpoint(path).variable_names == names


def load_layers(folder, layers, entries):
    """The values that the model's layers get. `entries` has each key's variable, by number, and its value."""
    net = Builder()
    weights = [net.weight(size) for size in (2, 2, 3)]
    net.model(net.op("concat", {"X": weights}, (7,), axis=0)).save(folder)
    info = {weight.name: {"structured_name": key} for weight, key in zip(weights, layers)}
    (folder / "inference.pdiparams.info").write_bytes(pickle.dumps(info, 2))
    params = {key: np.full(weights[number].shape, value, "float32") for key, (number, value) in entries.items()}
    params["StructuredToParameterName@@"] = {key: weights[number].name for key, (number, _) in entries.items()}
    loaded = weights_of(jaxexec.load(folder, params=params))
    return [loaded[weight.name][0] for weight in weights]


@pytest.mark.parametrize(
    ("layers", "entries"),
    [
        (["q.w", "k.w", "out.w"], {"k.w": (0, 2), "q.w": (1, 1), "out.w": (2, 3)}),
        (["net.q.w", "net.k.w", "net.out.w"], {"k.w": (0, 2), "q.w": (1, 1), "out.w": (2, 3)}),
        (["q.w", "k.w", "out.w"], {"_layers.k.w": (0, 2), "_layers.q.w": (1, 1), "_layers.out.w": (2, 3)}),
        (["q.w", "k.w", "out.w"], {"k.w": (0, 2), "q.w": (1, 1), "tied.w": (1, 1), "renamed.w": (2, 3)}),
    ],
    ids=["reordered", "wrapped model", "wrapped checkpoint", "tied and renamed"],
)
def test_layers_that_were_made_in_another_order(layers, entries, tmp_path):
    assert load_layers(tmp_path, layers, entries) == [1, 2, 3]


@pytest.mark.parametrize(
    "entries",
    [
        {"key.w": (0, 2), "query.w": (1, 1), "out.w": (2, 3)},
        {"key.w": (0, 2), "q.w": (1, 1), "out.w": (2, 3)},
    ],
)
def test_layers_that_could_be_swapped_are_refused(entries, tmp_path):
    with pytest.raises(jaxexec.FeedError, match=r"no 'key\.w'.* would be 'q\.w'"):
        load_layers(tmp_path, ["q.w", "k.w", "out.w"], entries)


def test_params_that_do_not_match():
    weights = weights_of(jaxexec.load(demo.folder()))
    bias, mean = weights.pop("linear_0.b_0"), weights.pop("batch_norm2d_0.w_1")
    with pytest.raises(jaxexec.Error, match=r"missing from params: linear_0.b_0\n.*model: fc.weight \(other\)"):
        jaxexec.load(
            demo.folder(), params=weights | {"fc.weight": 0, "StructuredToParameterName@@": {"fc.weight": "other"}}
        )
    with pytest.raises(jaxexec.Error, match=r"'linear_0.b_0' expects float32 \[5\] but got float32 \[2\]"):
        jaxexec.load(demo.folder(), params=weights | {"linear_0.b_0": bias[:2]})
    assert "linear_0.b_0" in weights_of(jaxexec.load(demo.folder(), params=weights, outputs="%50"))
    loaded = weights_of(jaxexec.load(demo.folder(), params=weights | {"linear_0.b_0": bias + 1}))
    assert_close([loaded["linear_0.b_0"], loaded["batch_norm2d_0.w_1"]], [bias + 1, mean])
