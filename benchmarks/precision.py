"""What each precision gains in speed and costs in agreement with float32, on trained models.

    python benchmarks/precision.py                    PP-OCRv4's recognizer and detector, and all-MiniLM-L6-v2
    python benchmarks/precision.py --models minilm    only some of them
    python benchmarks/precision.py --keep FOLDER      keep the encoder's Paddle program there

It needs the `benchmarks` extra, and fetches the models on first use. The precisions take turns, and the speed is the
median over the rounds of float32's time over a precision's. The inputs are the model-written `sentences.txt`, which
are drawn with Pillow's own font for OCR.
"""

import argparse
import difflib
import functools
import sys
import tempfile
from pathlib import Path

import numpy as np
from contestant import timed, wait_until_idle
from language_models import PRECISIONS, Bert, trained_tokenizer, trained_weights
from PIL import Image, ImageDraw, ImageFont

import jaxexec

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "support"))
import published_models

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
TEXT_THRESHOLD = 0.3  # the probability from which PaddleOCR takes a pixel for text


def drawn(lines, width, height, sizes, random):
    """Evenly spaced lines in dark ink on noisy paper, as [3, height, width] from -1 to 1."""
    image = Image.new("RGB", (width, height), tuple(random.integers(170, 256, 3)))
    for number, line in enumerate(lines):
        font, ink = ImageFont.load_default(int(random.integers(*sizes))), tuple(random.integers(0, 110, 3))
        ImageDraw.Draw(image).text((6, (number + 0.5) * height / len(lines)), line, ink, font, anchor="lm")
    pixels = np.clip(np.asarray(image) + random.normal(0, 6, (height, width, 3)), 0, 255)
    return (pixels.transpose(2, 0, 1) / 127.5 - 1).astype("float32")


def recognizer(_):
    """Like the other two, it gives a saved model, batches of inputs, and a function that words the agreement."""
    random = np.random.default_rng(0)
    lines = [drawn([sentence[:22]], 320, 48, (20, 28), random) for sentence in SENTENCES]

    def characters(scores):
        best = scores.argmax(-1)
        return best[(best != 0) & (np.diff(best, prepend=0) != 0)].tolist()  # CTC drops blanks and repeats

    def agreement(results, exact):
        pairs = [(characters(ours), characters(theirs)) for ours, theirs in zip(results, exact)]
        same = sum(run.size for pair in pairs for run in difflib.SequenceMatcher(None, *pair).get_matching_blocks())
        total, whole = sum(max(map(len, pair)) for pair in pairs), sum(ours == theirs for ours, theirs in pairs)
        return f"{same / total:.2%} of {total} characters, {whole} of {len(pairs)} lines"

    return published_models.folder("ocr_rec"), [(batch,) for batch in np.reshape(lines, (-1, 6, 3, 48, 320))], agreement


def detector(_):
    random = np.random.default_rng(0)
    pages = [drawn(SENTENCES[first : first + 12], 640, 640, (11, 24), random) for first in range(0, len(SENTENCES), 12)]

    def agreement(results, exact):
        ours, theirs = results > TEXT_THRESHOLD, exact > TEXT_THRESHOLD
        return f"{(ours & theirs).sum() / (ours | theirs).sum():.2%} of the pixels that either takes for text"

    return published_models.folder("ocr_det"), [(page[None],) for page in pages], agreement


def encoder(root):
    Bert(trained_weights(ENCODER)).write(folder := Path(root, "minilm"))
    inputs = Bert.feed(trained_tokenizer(ENCODER), SENTENCES)

    def nearest(vectors):
        return (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(1)

    def agreement(results, exact):
        ours, theirs = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True) for vectors in (results, exact))
        cosines, same = (ours * theirs).sum(1), (nearest(ours) == nearest(theirs)).sum()
        return f"cosine {cosines.min():.5f} at least, {cosines.mean():.5f} mean; {same} of {len(ours)} neighbours"

    return folder, list(zip(*(np.split(array, len(SENTENCES) // 12) for array in inputs))), agreement


MODELS = {"ocr_rec": recognizer, "ocr_det": detector, "minilm": encoder}


def compare(name, folder, batches, agreement, rounds):
    def run(model):
        return np.concatenate([model(*batch)[0] for batch in batches])

    models = [jaxexec.load(folder, place=jaxexec.CPUPlace(), precision=precision) for precision in PRECISIONS]
    results = [run(model) for model in models]
    wait_until_idle()

    def turn(model):
        return np.median([timed(functools.partial(model, *batch)) for batch in batches])

    times = np.transpose([[turn(model) for model in models] for _ in range(rounds)])
    label = f"{name}, {'x'.join(map(str, batches[0][0].shape))}"
    for precision, result, seconds in zip(PRECISIONS, results, times):
        figures = f"{np.median(seconds) * 1e3:.1f} | {np.median(times[0] / seconds):.2f}"
        print(f"| {label} | {precision} | {figures} | {agreement(result, results[0])} |", flush=True)
        label = ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print("| Model, input | Precision | ms | Speed over float32's | The same as float32 |")
    print("| --- | --- | ---: | ---: | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            compare(name, *MODELS[name](args.keep or scratch), args.rounds)


if __name__ == "__main__":
    main()
