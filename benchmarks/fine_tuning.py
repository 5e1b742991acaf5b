"""Train PP-OCRv5's mobile recognizer on batches of three heights, on Paddle alone and then on jaxexec.

    python benchmarks/fine_tuning.py             to_static(full_graph=True), which translates anew for each shape
    python benchmarks/fine_tuning.py --spec      with an input_spec, so that Paddle translates once

It needs paddlepaddle and paddlex, whose layers it takes, with seeded weights. Paddle alone runs with to_static, and
again as a dynamic graph. Paddle's translation is timed apart, so a step's time is all that comes after it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time

import numpy as np

ENGINES = ("Paddle, dynamic graph", "Paddle, to_static", "jaxexec")
HEIGHTS, WIDTH, FRAMES, CLASSES, LABELS = (48, 32, 64), 320, 40, 18385, 12
STAGES = [  # each block's window, inputs, outputs and strides, and whether it has squeeze-and-excitation
    [(3, 16, 32, 1, False)],
    [(3, 32, 64, 1, False), (3, 64, 64, 1, False)],
    [(3, 64, 128, (2, 1), False), (3, 128, 128, 1, False)],
    [(3, 128, 256, (1, 2), False), *[(5, 256, 256, 1, False)] * 4],
    [(5, 256, 512, (2, 1), True), (5, 512, 512, 1, True), (5, 512, 512, (2, 1), False), (5, 512, 512, 1, False)],
]


def recognizer(paddle):
    from paddlex.inference.models.text_recognition.modeling import pp_ocrv5_mobile_rec as layers

    config = layers.PPOCRV5MobileRecConfig(backbone_config={"scale": 0.95, "divisor": 16, "block_configs": STAGES})

    class Recognizer(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.backbone = layers.PPLCNetV3Backbone(config.backbone_config)
            self.neck = layers.PPOCRV5MobileRecEncoderWithSVTR(config)
            self.head = paddle.nn.Linear(config.hidden_size, CLASSES)

        def forward(self, images):
            features = paddle.nn.functional.adaptive_avg_pool2d(self.backbone(images)[-1], [1, FRAMES])
            return self.head(self.neck(features)).transpose([1, 0, 2])

    return Recognizer()


def train(engine, args):
    """Yield each step's loss, and the seconds of its translation and of the rest."""
    if engine == "jaxexec":
        import jaxexec.training

        jaxexec.training.install()
    import paddle

    paddle.seed(0)
    model, random, translates = recognizer(paddle), np.random.RandomState(0), engine != ENGINES[0]
    if translates:
        spec = [paddle.static.InputSpec([None, 3, None, WIDTH])] if args.spec else None
        model = paddle.jit.to_static(model, spec, full_graph=True)
    optimizer = paddle.optimizer.Adam(1e-5, parameters=model.parameters())
    for height in HEIGHTS * args.rounds:
        count = args.batch * HEIGHTS[0] // height
        images = paddle.to_tensor(random.randn(count, 3, height, WIDTH).astype("float32"))
        labels = paddle.to_tensor(random.randint(1, CLASSES, (count, LABELS)).astype("int32"))
        lengths = [paddle.full([count], length, "int64") for length in (FRAMES, LABELS)]
        start = time.perf_counter()
        if translates:
            model.forward.get_concrete_program(images)[1].program  # noqa: B018 (makes the backward pass too)
        translated = time.perf_counter()
        loss = paddle.nn.functional.ctc_loss(model(images), labels, *lengths)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield float(loss), translated - start, time.perf_counter() - translated


def measure(engine):
    threads = str(len(os.sched_getaffinity(0)))
    settings = {"OMP_NUM_THREADS": threads, "FLAGS_paddle_num_threads": threads, "MKL_DEBUG_CPU_TYPE": "5"}
    settings |= {"JAXEXEC_CACHE_DIR": "", "PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK": "1"}
    command = [sys.executable, *sys.argv, "--engine", engine]
    child = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    if child.returncode:
        sys.exit(child.stderr)
    steps, peak = json.loads(child.stdout.splitlines()[-1])
    return *np.transpose(steps), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch", type=int, default=8, help="at a height of 48; the others have as many pixels")
    parser.add_argument("--rounds", type=int, default=2, help="over the three heights, at least two")
    parser.add_argument("--spec", action="store_true")
    parser.add_argument("--engine", choices=ENGINES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.engine:
        steps = list(train(args.engine, args))
        return print(json.dumps([steps, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024]))
    print("| | Translation, s | First step, s | A new shape, s | Later steps, s | Peak, MB | Losses differ by |")
    expected = None
    for engine in ENGINES:
        losses, translating, stepping, peak = measure(engine)
        expected, seen = losses if expected is None else expected, len(HEIGHTS)
        times = translating.sum(), stepping[0], stepping[1:seen].max(), np.median(stepping[seen:])
        shown = " | ".join(f"{seconds:.2f}" for seconds in times)
        print(f"| {engine} | {shown} | {peak} | {np.abs(losses / expected - 1).max():.0e} |", flush=True)


if __name__ == "__main__":
    main()
