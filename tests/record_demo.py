"""Draw shapes, train the embedded model on them and save it in `jaxexec/demo/`. Needs Paddle 3, and not jaxexec.

python tests/record_demo.py
"""

from pathlib import Path
from typing import Any

import numpy as np

SIZE, STEPS, BATCH = 28, 400, 64
# Which points are inside, for a shape of radius 1 around the origin.
SHAPES = {
    "disc": lambda x, y: np.hypot(x, y) < 1,
    "ring": lambda x, y: abs(np.hypot(x, y) - 0.8) < 0.2,
    "square": lambda x, y: np.maximum(abs(x), abs(y)) < 0.8,
    "triangle": lambda x, y: (y < 0.55) & (3**0.5 * abs(x) - y < 1.1),
    "cross": lambda x, y: (np.minimum(abs(x), abs(y)) < 0.22) & (np.hypot(x, y) < 1),
}


def draw(random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Noisy uint8 pictures of shapes of any size, place, angle and brightness, and their labels."""
    labels, pictures = np.arange(count) % len(SHAPES), []
    axis = np.linspace(-1, 1, 2 * SIZE)
    for label in labels:
        points = axis + 1j * axis[:, None] - complex(*random.uniform(-0.2, 0.2, 2))
        points *= np.exp(1j * random.uniform(0, 2 * np.pi)) / random.uniform(0.5, 0.75)
        smooth = list(SHAPES.values())[label](points.real, points.imag).reshape(SIZE, 2, SIZE, 2).mean((1, 3))
        pictures.append(smooth * random.uniform(0.6, 1) + random.normal(0, 0.05, smooth.shape))
    return (np.clip(pictures, 0, 1)[:, None] * 255).round().astype(np.uint8), labels


def main() -> None:
    import paddle
    from paddle import nn

    def stage(before: int, after: int) -> list[Any]:
        return [nn.Conv2D(before, after, 3, padding=1, bias_attr=False), nn.BatchNorm2D(after), nn.ReLU()]

    def tensor(pixels: np.ndarray) -> Any:
        return paddle.to_tensor(pixels.astype(np.float32) / 255)

    paddle.seed(0)
    random = np.random.default_rng(0)
    features = [*stage(1, 16), nn.MaxPool2D(2), *stage(16, 32), nn.MaxPool2D(2), *stage(32, 32)]
    network = nn.Sequential(*features, nn.AdaptiveAvgPool2D(1), nn.Flatten(), nn.Linear(32, len(SHAPES)))
    rate = paddle.optimizer.lr.CosineAnnealingDecay(0.01, STEPS)
    optimizer = paddle.optimizer.Adam(rate, parameters=network.parameters())
    for _ in range(STEPS):
        pixels, labels = draw(random, BATCH)
        nn.functional.cross_entropy(network(tensor(pixels)), paddle.to_tensor(labels)).backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()

    model, folder = nn.Sequential(network, nn.Softmax()), Path(__file__).parents[1] / "jaxexec" / "demo"
    model.eval()
    pixels, labels = draw(random, BATCH)
    probabilities = model(tensor(pixels)).numpy()
    print(f"{(probabilities.argmax(1) == labels).sum()} of {BATCH} new pictures right")
    np.savez_compressed(
        folder / "samples.npz", pixels=pixels, labels=labels, classes=list(SHAPES), probabilities=probabilities
    )
    paddle.jit.save(model, str(folder / "inference"), [paddle.static.InputSpec([None, 1, None, None], name="image")])


if __name__ == "__main__":
    main()
