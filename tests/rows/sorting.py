from table import Row, floats, ints

from rows._families import INF, NAN, array, each, with_indices
from rows._gpu_only import gpu_only


def along(dim, keepdim):
    return {"formats": "pir", "dim": dim, "keepdim": keepdim, "flatten": False}


ROWS = {
    "argmax": Row(each("argmax argmin", axis=0, keepdim=True, dtype="int32"), ints(4, 3)),
    "argmax_passes_over_nan": Row(each("argmax argmin"), array([[1, NAN], [2, 0]])),
    "sort": Row(each("sort argsort", axis=0), floats(4, 2), grad=True),
    "sort_descending": Row(each("sort argsort", descending=True), array([1, NAN, 1, -NAN, 3])),
    "topk": Row(
        with_indices(lambda p, x: p.topk(x, 2), lambda p, x: p.topk(x, 2, 0, largest=False)), floats(3, 4), grad=True
    ),
    "topk_by_a_tensor": Row(lambda p, x, k: p.topk(x, k, largest=False), array([5, -2, 9], "int64"), array([2], "i4")),
    "topk_of_nan": Row(lambda p, x: [p.topk(x, 2), p.topk(x, 2, largest=False)], array([1, -NAN, 2, 0])),
    "topk_of_nothing": Row(lambda p, x: p.topk(x, 2), floats(0), formats="pir"),
    "kthvalue": Row(
        with_indices(lambda p, x: p.kthvalue(x, 2, 0), lambda p, x: p.kthvalue(x, 3, keepdim=True)),
        floats(3, 4),
        grad=True,
    ),
    "mode": Row(each("mode"), array([[2, 2, 1, 1, 3], [3, 1, 2, 5, 4], [7, 0, 7, 7, 0]]), grad=True),
    "searchsorted": Row(
        lambda p, x, y: [p.searchsorted(x, y), p.searchsorted(x[0], y, out_int32=True, right=True)],
        array([[1, 2, 2, 5], [0, 3, 4, 9]]),
        array([[2, 0, NAN], [4, INF, -INF]]),
    ),
    "max_with_index": gpu_only(
        "max_with_index", {"x": floats(3, 4)}, "values indices", lambda p, x: x.max(0), grad="x", **along(0, False)
    ),
    "min_with_index": gpu_only(
        "min_with_index",
        {"x": floats(3, 4)},
        "values indices",
        lambda p, x: x.min(-1, True),
        grad="x",
        **along(-1, True),
    ),
    "index_of_the_max": gpu_only(
        "max_with_index", {"x": floats(3, 4)}, "indices values", lambda p, x: x.argmax(1), **along(1, False)
    ),
}
