"""One engine in a process of its own, for `race.py`. It needs only NumPy and that engine.

It reports its first result, then answers each line of input with the time of a call.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
BURST = 0.15  # seconds


def files_of(folder):
    program = next(path for pattern in ("*.pdmodel", "*.json") for path in sorted(Path(folder).glob(pattern)))
    return str(program), str(program.with_suffix(".pdiparams"))


def jaxexec(folder, feed, gpu, mode="jit"):
    import jaxexec

    model = jaxexec.load(folder, place=jaxexec.CUDAPlace() if gpu else jaxexec.CPUPlace(), mode=mode)
    return lambda: model(**feed)


def eager(folder, feed, gpu):
    return jaxexec(folder, feed, gpu, "eager")


def paddle(folder, feed, gpu):
    import paddle.inference

    if gpu and not paddle.is_compiled_with_cuda():
        sys.exit("it is built for the CPU only")
    config = paddle.inference.Config(*files_of(folder))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(CORES)
    config.enable_use_gpu(256, 0) if gpu else config.enable_mkldnn()
    predictor = paddle.inference.create_predictor(config)
    inputs = {predictor.get_input_handle(name): array for name, array in feed.items()}
    outputs = [predictor.get_output_handle(name) for name in predictor.get_output_names()]

    def call():
        for handle, array in inputs.items():
            handle.copy_from_cpu(array)
        predictor.run()
        return [handle.copy_to_cpu() for handle in outputs]

    return call


def openvino(folder, feed, gpu):
    import openvino

    if gpu:
        sys.exit("it does not run on NVIDIA GPUs")
    network = openvino.Core().read_model(files_of(folder)[0])
    network.reshape({name: array.shape for name, array in feed.items()})
    compiled = openvino.compile_model(
        network, "CPU", {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": CORES}
    )
    return lambda: list(compiled(feed).values())


def onnxruntime(folder, feed, gpu):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = CORES
    provider = "CUDAExecutionProvider" if gpu else "CPUExecutionProvider"
    session = onnxruntime.InferenceSession(as_onnx(folder, 16), settings, [provider])
    if provider not in session.get_providers():
        sys.exit("it has no CUDA provider")
    return lambda: session.run(None, feed)


def pytorch(folder, feed, gpu):
    """PyTorch reads no Paddle model, so onnx2torch builds the module."""
    import onnx
    import onnx2torch
    import torch

    device = "cuda" if gpu else "cpu"
    torch.set_num_threads(CORES)
    torch.backends.cudnn.benchmark = True
    model = onnx.load_from_string(as_onnx(folder, 13))
    for node in [node for node in model.graph.node if node.op_type == "Constant"]:  # weights must be initializers
        node.attribute[0].t.name = node.output[0]
        model.graph.initializer.append(node.attribute[0].t)
        model.graph.node.remove(node)
    module = onnx2torch.convert(model).eval().to(device)

    @torch.inference_mode()
    def call():
        results = module(*(torch.from_numpy(array).to(device) for array in feed.values()))
        return [result.cpu().numpy() for result in (results if isinstance(results, list | tuple) else [results])]

    return call


def as_onnx(folder, opset):
    with tempfile.TemporaryDirectory() as scratch:
        paths = (*files_of(folder), f"{scratch}/model")
        convert = f"import paddle2onnx; paddle2onnx.export(*{paths!r}, opset_version={opset})"
        subprocess.run([sys.executable, "-c", convert], check=True)
        return Path(paths[-1]).read_bytes()


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peak_memory():
    """In bytes. Linux's `ru_maxrss` starts at the size of the parent process."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def wait_until_idle():
    """An engine may go on compiling in the background."""
    used = -1
    while time.process_time() - used > 0.05:
        used = time.process_time()
        time.sleep(0.2)


def main(engine, folder, inputs, outputs, device):
    answers = os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)  # the engines print
    feed, start = dict(np.load(inputs)), time.perf_counter()
    call = globals()[engine](folder, feed, device == "gpu")
    results = call()
    first = time.perf_counter() - start
    np.savez(outputs, *results)
    for _ in range(4):
        call()
    wait_until_idle()
    call()
    print(json.dumps({"first": first, "peak": peak_memory()}), file=answers)
    for _ in sys.stdin:
        times = [timed(call)]
        while sum(times) < BURST:
            times.append(timed(call))
        time.sleep(0.05)  # for its threads to stop spinning
        print(statistics.median(times[1:] or times), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
