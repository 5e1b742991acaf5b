"""The arithmetic on weights that `fold_batch_norm.py` asks for. It runs once, in NumPy.

An `affine` has two rows of float64: each channel's factor, and its bias.
"""

from jaxexec.rules import Array, namespace, rule


@rule("affine.then_add", light=True)
def then_add(affine: Array, y: Array) -> Array:
    return namespace(affine).stack([affine[0], affine[1] + y.reshape(-1)])


@rule("affine.then_multiply", light=True)
def then_multiply(affine: Array, y: Array) -> Array:
    return affine * y.reshape(-1)


@rule("affine.then_normalize", light=True)
def then_normalize(
    affine: Array,
    mean: Array,
    variance: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-5,
) -> Array:
    affine = then_add(affine, -mean) / namespace(affine).sqrt(variance.astype(affine.dtype) + epsilon)
    affine = affine if scale is None else then_multiply(affine, scale)
    return affine if bias is None else then_add(affine, bias)


@rule("affine.scale_filter", light=True)
def scale_filter(filter: Array, affine: Array, *, axis: int) -> Array:
    return filter * affine[0].astype(filter.dtype).reshape(-1, *[1] * (3 - axis))


@rule("affine.bias", light=True)
def bias(affine: Array) -> Array:
    return affine[1].astype("float32").reshape(1, -1, 1, 1)
