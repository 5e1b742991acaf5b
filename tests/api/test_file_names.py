"""Nothing is written under a name that promises another format."""

import numpy as np
import pytest

import jaxexec
from jaxexec import demo
from jaxexec.cli import main

PARAMS = {"w": np.ones(2, "float32")}


@pytest.mark.parametrize(
    ("command", "name", "cause"),
    [
        ("export", "x.onnx", "promises an ONNX model, but it would be StableHLO"),
        ("export", "X.ONNX", "paddle2onnx"),
        ("export", "inference.pdmodel", "End it in .jaxexport"),
        ("export", "x.mlir.gz", "compressed"),
        ("run", "out.npy", "End it in .npz"),
        ("run", "out.json", "promises JSON"),
    ],
)
def test_a_command_refuses_before_it_looks_for_the_model(command, name, cause, tmp_path, capsys):
    (path := tmp_path / name).write_text("earlier")
    assert main([command, str(tmp_path / "absent"), "--output", str(path)]) == 1
    assert cause in capsys.readouterr().err and path.read_text() == "earlier"


@pytest.mark.parametrize("name", ["w.safetensors", "w.npz", "inference.pdiparams"])
def test_a_checkpoint_is_only_a_pickle(name, tmp_path):
    (path := tmp_path / name).write_text("earlier")
    with pytest.raises(jaxexec.FileError, match=r"would be a pickle.*\.pdparams"):
        jaxexec.save_checkpoint(PARAMS, path)
    assert path.read_text() == "earlier"


@pytest.mark.parametrize("name", ["best", "epoch.3", "w.pdema", "w.pkl", "w.bin"])
def test_a_name_that_promises_nothing_else_is_taken(name, tmp_path):
    jaxexec.save_checkpoint(PARAMS, tmp_path / name)
    assert jaxexec.load_checkpoint(tmp_path / name)["w"].tolist() == [1, 1]


def test_a_model_is_saved_as_a_folder(tmp_path):
    model = jaxexec.load(demo.folder())
    with pytest.raises(jaxexec.FileError, match="would be a folder"):
        model.save(tmp_path / "x.onnx")
    assert not list(tmp_path.iterdir())
    (tmp_path / "unpacked.tar").mkdir()
    for name in "v1.2", "unpacked.tar":
        model.save(tmp_path / name)
        assert (tmp_path / name / "inference.json").exists()
