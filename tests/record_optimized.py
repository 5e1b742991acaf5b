"""Save what Paddle's tools make of a model into tests/models/converted. Run it with Paddle 2.6 and with 3.x.

python tests/record_optimized.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from record import FORMAT, PLACE, framework_pb2, paddle
from table import floats, raw

FOLDER = Path(__file__).parent / "models" / "converted" / FORMAT
SUFFIX = {"desc": ".pdmodel", "pir": ".json"}[FORMAT]
IMAGES = floats(2, 4, 4, 4)
nn, F = paddle.nn, paddle.nn.functional


def fusable(x):
    def layer(kind, *sizes):
        return kind(*sizes, bias_attr=nn.initializer.Normal())

    x = F.hardswish(layer(nn.Conv2D, 4, 8, 1)(x))
    x = F.relu(layer(nn.Conv2D, 8, 8, 1)(x) + F.tanh(x))
    x = layer(nn.Conv2DTranspose, 8, 8, 2)(x).flatten(2).transpose([0, 2, 1])
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
    encoder.eval()
    return F.relu(layer(nn.Linear, 8, 8)(F.relu(layer(nn.Linear, 8, 8)(encoder(x)))))


def quantizable(x):
    x = nn.Conv2D(4, 4, 3, groups=4)(nn.Conv2D(4, 4, 1)(x)).flatten(1)
    return raw(paddle, "mul", {"X": x, "Y": paddle.create_parameter([16, 3], "float32")})


def integral(x):
    def layer(*sizes, **options):
        return nn.Sequential(nn.Conv2D(*sizes, **options, bias_attr=False), nn.BatchNorm(sizes[1], is_test=True))

    x = F.max_pool2d(F.relu(layer(4, 8, 3, padding=1)(x)), 2)
    y = layer(8, 8, 1)(x)
    y = F.relu(layer(8, 8, 1)(F.relu6(layer(8, 8, 3, padding=1, groups=8)(y))) + y)
    x = paddle.concat([layer(8, 8, 1)(x), layer(8, 8, 1)(y)], 1)
    x = F.avg_pool2d(F.interpolate(x, scale_factor=2), 2)
    encoder = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu")
    encoder.eval()
    x = layer(16, 8, 1)(x).flatten(2).transpose([0, 2, 1])
    return nn.Linear(8, 8, bias_attr=nn.initializer.Normal())(encoder(x)[:, 0])


def export(build, prefix):
    main, startup, executor = paddle.static.Program(), paddle.static.Program(), paddle.static.Executor(PLACE)
    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        x = paddle.static.data("x", [-1, *IMAGES.shape[1:]], "float32")
        out = build(x)
    executor.run(startup)
    paddle.static.save_inference_model(prefix, [x], [out], executor, program=main)


def predict(prefix, onednn=False, save=False, int8=False):
    config = paddle.inference.Config(prefix + SUFFIX, prefix + ".pdiparams")
    config.enable_mkldnn() if onednn else config.disable_mkldnn()
    if int8:
        config.enable_mkldnn_int8()
    config.enable_save_optim_model(save)
    predictor = paddle.inference.create_predictor(config)
    predictor.get_input_handle("x").copy_from_cpu(IMAGES)
    predictor.run()
    return predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()


def keep(prefix, name, expected):
    folder = FOLDER / name
    folder.mkdir(parents=True)
    program = Path(shutil.copy(prefix + SUFFIX, folder))
    shutil.copy(prefix + ".pdiparams", folder)
    np.save(folder / "expected.npy", expected)
    if FORMAT == "desc":
        message = framework_pb2.ProgramDesc.FromString(program.read_bytes())
        for attr in (attr for op in message.blocks[0].ops for attr in op.attrs if attr.name == "op_callstack"):
            del attr.strings[:]
        program.write_bytes(message.SerializeToString())


def save_optimized(work):
    export(fusable, f"{work}/model")
    for name, onednn in (("plain", False), ("onednn", True)):
        keep(f"{work}/_optimized", name, predict(f"{work}/model", onednn, save=True))


def save_weight_only(work):
    """Paddle cannot run the integer weights, so the values come from the twin that has them as floats."""
    from paddle.static.quantization import WeightQuantization

    export(quantizable, f"{work}/model")
    set_attr = paddle.static.Operator._set_attr
    # Paddle truncates NumPy 2's float32 scalars to integers. NumPy 1 gives it Python's floats.
    paddle.static.Operator._set_attr = lambda op, name, value: set_attr(
        op, name, list(map(float, value)) if name.endswith("_quant_scale") else value
    )
    for bits, kind in ((8, "abs_max"), (8, "channel_wise_abs_max"), (16, "channel_wise_abs_max")):
        folder = f"{work}/{kind}_{bits}"
        WeightQuantization(work, "model.pdmodel", "model.pdiparams").quantize_weight_to_int(
            folder,
            quantizable_op_type=["conv2d", "depthwise_conv2d", "mul"],
            weight_bits=bits,
            weight_quantize_type=kind,
            generate_test_model=True,
        )
        keep(f"{folder}/quantized_model/model", f"{kind}_{bits}", predict(f"{folder}/test_model/model"))


def save_int8(work):
    """The processor needs VNNI. Without it oneDNN's sums saturate."""
    from paddle.static.quantization import PostTrainingQuantization

    export(integral, f"{work}/model")
    files = {"model_filename": "model.pdmodel", "params_filename": "model.pdiparams"}
    loader = paddle.io.DataLoader([0], batch_size=1)
    options = {"algo": "abs_max", "batch_nums": 1, "onnx_format": True, **files}
    quantizer = PostTrainingQuantization(paddle.static.Executor(PLACE), work, data_loader=loader, **options)
    quantizer._data_loader = lambda: [{"x": IMAGES}]
    quantizer.quantize()
    quantizer.save_quantized_model(f"{work}/int8", **files)
    keep(f"{work}/int8/_optimized", "onednn_int8", predict(f"{work}/int8/model", onednn=True, save=True, int8=True))


if __name__ == "__main__":
    paddle.enable_static()
    paddle.seed(1)
    shutil.rmtree(FOLDER, ignore_errors=True)
    for save in (save_optimized, save_weight_only, save_int8) if FORMAT == "desc" else (save_optimized,):
        with tempfile.TemporaryDirectory() as work:
            save(work)
