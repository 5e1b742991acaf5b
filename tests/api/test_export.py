import jax
import numpy as np
import pytest
from networks import image_network, text_network
from programs import Builder
from replay import assert_same
from saved_models import run_python

import jaxexec
from jaxexec import demo
from jaxexec.cli import main

SAMPLES = demo.samples()


def test_the_file_runs_without_jaxexec(tmp_path):
    path = str(tmp_path / "model.jaxexport")
    assert main(["export", str(demo.folder()), "--shape", "b,1,28,28", "--output", path]) == 0
    np.savez(tmp_path / "samples.npz", images=SAMPLES.images[:5], expected=SAMPLES.probabilities[:5])
    code = """
        import sys
        sys.modules["jaxexec"] = None
        import jax, numpy
        exported = jax.export.deserialize(bytearray(open(sys.argv[1], "rb").read()))
        samples = numpy.load(sys.argv[2])
        print(abs(exported.call(samples["images"])[0] - samples["expected"]).max())
    """
    assert float(run_python(code, path, tmp_path / "samples.npz")) < 1e-5


def test_text_for_platforms_that_are_absent(tmp_path, capsys):
    path, platforms = tmp_path / "model.mlir", ["--platform", "cuda", "--platform", "tpu"]
    assert main(["export", str(demo.folder()), "--shape", "image=2,1,28,28", *platforms, "--output", str(path)]) == 0
    assert "stablehlo.convolution" in path.read_text() and "HIGHEST" in path.read_text()
    assert "(float32[2,1,28,28]) -> (float32[2,5]) for cuda, tpu" in capsys.readouterr().out


@pytest.mark.parametrize("layers", [["normalized", "depthwise", "max_pool", "excite"], ["blocks", "upsample"]])
def test_image_sizes_stay_free(layers):
    b, out = image_network(layers)
    model, x = b.model(out), np.random.RandomState(0).rand(2, 3, 8, 12).astype("float32")
    assert_same(model.export({"x": "b, _, 4*h, 4*w"}).call(x)[0], model(x)[0])


def test_a_text_models_batch_stays_free():
    b, _, pooled = text_network()
    model, ids = b.model(pooled), np.array([[1, 2, 3], [4, 5, 6]])
    assert_same(model.export({"ids": ("b", 3)}).call(ids)[0], model(ids)[0])


def test_a_random_model_takes_a_key_last():
    b = Builder()
    exported = b.model(b.op("dropout", {"X": b.input("x", (64,))}, dropout_prob=0.5, is_test=False)).export()
    first, other = (exported.call(np.ones(64, "float32"), jax.random.PRNGKey(seed))[0] for seed in (0, 1))
    assert (first != other).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "such as 'n0, 1, n2, n3'"),
        (({"image": (-1, 1, 28, 28)},), "a number or a name"),
        (({"image": "b, 1, 28 28"},), "a number or a name"),
        (({"image": "b, 3, 28, 28"},), "expects float32"),
        (({"picture": "b, 1, 28, 28"},), "no input 'picture'"),
        (({"image": "b, 1, 28, 28"}, ["npu"]), "platforms must be"),
    ],
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(jaxexec.Error, match=message):
        jaxexec.load(demo.folder()).export(*arguments)
