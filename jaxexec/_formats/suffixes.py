"""Refusing to write a file under a name that promises another format."""

from pathlib import PurePath

from jaxexec.errors import FileError

_SUFFIXES = {
    "an ONNX model": ".onnx .ort",
    "a TensorFlow or Keras model": ".pb .pbtxt .tflite .keras",
    "a PyTorch file": ".pt .pth .pt2 .pte .ptl .torchscript",
    "a TensorRT engine": ".engine .trt .plan",
    "a Core ML model": ".mlmodel .mlpackage",
    "another engine's model": ".caffemodel .gguf .mnn .om .rknn .vmfb",
    "a Paddle Lite model": ".nb",
    "a Paddle program": ".pdmodel",
    "a Paddle model's weights": ".pdiparams",
    "a Paddle checkpoint": ".pdparams .pdopt",
    "a pickle": ".pkl .pickle",
    "a safetensors file": ".safetensors",
    "an HDF5 file": ".h5 .hdf5",
    "a MATLAB file": ".mat",
    "a table": ".csv .tsv .parquet .xlsx",
    "one NumPy array": ".npy",
    "NumPy's archive of arrays": ".npz",
    "MLIR text": ".mlir",
    "MLIR bytecode": ".mlirbc",
    "JSON": ".json .jsonl",
    "YAML": ".yaml .yml",
    "XML": ".xml",
    "text": ".txt",
    "an image": ".bmp .gif .jpeg .jpg .png .tif .tiff .webp",
    "a shared library": ".so .dll .dylib",
    "an archive": ".zip .tar .tgz .7z",
    "a compressed file": ".gz .bz2 .xz .zst",
}
_PROMISES = {suffix: promise for promise, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}


def require_true_name(path: str | PurePath, true_suffixes: str, contents: str, advice: str) -> None:
    """A suffix that means nothing in particular passes, and so do the `true_suffixes`."""
    suffix = PurePath(path).suffix.lower()
    if suffix in _PROMISES and suffix not in true_suffixes.split():
        converter = " For ONNX, convert the Paddle model with paddle2onnx." * (suffix == ".onnx")
        raise FileError(
            f"the name {path} promises {_PROMISES[suffix]}, but it would be {contents}. {advice}{converter}"
        )
