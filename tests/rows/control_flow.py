import numpy as np
from table import Row, floats, raw

ZERO, ONE, THREE = (np.array([number]) for number in (0, 1, 3))


def count(p, value=0):
    return p.full([1], value, "int64")


def loop(p, limit, body, *carries):
    """`body(i, *carries)` for each i below `limit`."""
    return p.static.nn.while_loop(
        lambda i, *_: i < limit, lambda i, *rest: [i + 1, *body(i, *rest)], [count(p), *carries]
    )[1:]


def branches(p, x, y, n):
    inner = lambda: p.static.nn.cond(n > 2, lambda: p.exp(x) * y, lambda: p.tanh(y))  # noqa: E731
    return p.static.nn.cond(n > 0, inner, lambda: x * x)


def guarded(p, x, n):
    def check():
        p.static.nn.control_flow.Assert(p.all(x > 100), [x], summarize=2)
        return x + 1

    return p.static.nn.switch_case(n, {1: check, 2: lambda: x + p.gather(x, n + 5)}, lambda: x * 2)


def nest(p, x, n, depth=10):
    if not depth:
        return p.sin(x)
    if depth % 2:
        return p.static.nn.cond(n > 0, lambda: nest(p, x + 1, n, depth - 1), lambda: x * 2)
    return loop(p, n, lambda i, h: [nest(p, h, n, depth - 1)], x * 1)[0]


def decode(p, x, w, limit):
    """Like SLANet's head: it fills a buffer, stops on its own, and repeats a product that never changes."""

    def step(i, total, h, buffer, last):
        h = p.tanh(h + p.matmul(x, w))
        buffer = p.static.setitem(buffer, (slice(None), i), h)
        return i + 1, total + p.sum(p.abs(h)), h, buffer, h

    start = [p.full([], 0, "int64"), p.zeros([]), x * 1, p.zeros([2, 9, 3]), p.zeros([2, 3])]
    i, _, _, buffer, last = p.static.nn.while_loop(lambda i, total, *_: (i < 9) & (total < limit), step, start)
    return p.nn.functional.softmax(buffer[:, :i]), last


def grow(p, x, n):
    start = p.reshape(x, p.concat([n * 0 - 1, n * 0 + 3]))
    return loop(p, n, lambda i, h: [p.concat([h, p.tanh(p.sum(h, 0, keepdim=True))])], start)


def selecting(p, x, n):
    """A loop on the host, for its `masked_select`, in which the shapes stay and the counter changes."""

    def body(i, h):
        return [h + p.sum(p.masked_select(x, x + h * 0 > 0)) * i.astype("float32") + x[i[0] % 2]]

    return loop(p, n, body, x[0] * 1)


def twice(p, x, y, n):
    def body(i, h):
        return [p.static.nn.cond(i > 0, lambda: p.tanh(h * y), lambda: p.exp(h) + y)]

    return loop(p, n, body, x * 2)


def steps(p, x, start, w, reverse):
    program = p.static.default_main_program()
    outer, block = program.global_block(), program._create_block()
    row = block.create_var(name=x.name, dtype="float32", shape=x.shape[1:])
    before = block.create_var(name=f"before{reverse}", dtype="float32", shape=start.shape)
    after = p.tanh(p.matmul(before, w) + row)
    shown = p.sin(after)
    after = p.assign(after)
    program._rollback()
    out = outer.create_var(name=shown.name, dtype="float32", shape=x.shape)
    scopes = outer.create_var(name=f"scopes{reverse}", type=p.base.core.VarDesc.VarType.STEP_SCOPES)
    inputs = {"inputs": [x], "initial_states": [start], "parameters": [w]}
    attrs = {"ex_states": [before.name], "states": [after.name], "has_states": True, "reverse": reverse}
    return raw(p, "recurrent", inputs, {"outputs": out, "step_scopes": scopes}, sub_block=block, **attrs)[0]


def when_not_empty(p, x):
    out = p.zeros([2, 3])
    with p.static.nn.control_flow.ConditionalBlock([x]).block():
        p.assign(x * 2, out)
    return out


def with_placeholder(p, x, n):
    last, i = p.full([1], 7.0, "float64"), count(p)
    cond = i < n
    with p.static.nn.control_flow.While(cond).block():
        raw(p, "assign", {"X": x * i.astype("float32")}, {"Out": last})
        p.assign(p.increment(i) < n, cond)
    return last


def windows(p, x, v, i):
    written = p.static.setitem(x * 1, (slice(None), slice(i, i + 2)), v)
    return written * x[i] + p.sum(x[1:, i : i + 2] ** 2) + p.sum(x[:, i - 1 : i + 2 : 2] ** 3)


def pylayer_saved(p, x, y):
    """The backward block reads the inputs, and `x` has a second gradient."""
    return p.static.nn.static_pylayer(lambda x, y: p.tanh(x) * y, [x, y], lambda grad: (grad * y, 3 * grad * x)) * x


ROWS = {
    "branches": Row(branches, floats(2, 3), floats(2, 3, seed=1), THREE, grad=True, formats="desc"),
    "branches_forward": Row(branches, floats(2, 3), floats(2, 3, seed=1), ONE, formats="pir"),
    "shapes_differ": Row(lambda p, x, n: p.static.nn.cond(n > 0, lambda: x * 2, lambda: x[:1]), floats(2, 3), ZERO),
    "guarded": Row(guarded, floats(1), ZERO),
    "nested": Row(nest, floats(2), ONE),
    "counted": Row(lambda p, x: loop(p, count(p, 3), lambda i, h: [p.sin(h) * x], x * 2), floats(2)),
    "decoder": Row(decode, floats(2, 3), floats(3, 3), np.array(14.0, "float32")),
    "growing": Row(grow, floats(2, 3), THREE),
    "host_loop": Row(selecting, floats(2, 3), THREE),
    # Paddle 2.6 loses the carry's gradient at a branch inside a loop, so the expected values are those of the trips.
    "branch_in_loop": Row(
        twice,
        floats(2, 3),
        floats(2, 3, seed=1),
        THREE,
        grad=True,
        formats="desc",
        oracle=lambda p, x, y, n: p.tanh(p.tanh((p.exp(x * 2) + y) * y) * y),
    ),
    "loop_in_loop": Row(
        lambda p, x, n: loop(p, n, lambda i, h: loop(p, n, lambda j, g: [p.tanh(g * x)], h * 2), x * 2),
        floats(2),
        np.array([2]),
        grad=True,
        formats="desc",
    ),
    "choice_of_inputs": Row(
        lambda p, x, y, n: p.static.nn.cond(n > 0, lambda: x, lambda: y) * p.sum(x) * p.sum(y),
        floats(2, 3),
        floats(3),
        ONE,
        grad=True,
        formats="desc",
    ),
    "recurrent": Row(
        lambda p, x, start, w: steps(p, steps(p, x, start, w, False), start, w, True),
        floats(4, 2, 3),
        floats(2, 3),
        floats(3, 3),
        grad=True,
        formats="desc",
    ),
    "not_empty": Row(when_not_empty, floats(2, 3), formats="desc"),
    "placeholder": Row(with_placeholder, floats(2, 3), THREE, formats="desc"),
    "windows": Row(windows, floats(4, 4), floats(4, 2), np.array(1), grad=True),
    "window": Row(lambda p, x, i: x[i : i + 2] * 2, floats(5, 2), np.array(1)),
    "row": Row(lambda p, x, i: x[i] * 2, floats(5, 2), np.array(-1)),
    "check_numerics": Row(
        lambda p, x: p.amp.debugging.check_numerics(x, "op", "x", p.amp.debugging.DebugMode.CHECK_NAN_INF),
        np.float32([2, np.nan, 0, -np.inf, 0, 5]),
    ),
    "print": Row(lambda p, x: p.static.Print(x, first_n=2, message="seen", summarize=2) * 2, np.arange(3.0)),
    "pylayer": Row(
        lambda p, x: p.static.nn.static_pylayer(lambda x: p.exp(x) + 1, [x], lambda grad: 2 * grad),
        floats(2, 3),
        grad=True,
    ),
    "pylayer_saved": Row(pylayer_saved, floats(2, 3), floats(2, 3, seed=1), grad=True, formats="desc"),
    "pylayer_forward": Row(lambda p, x: p.static.nn.static_pylayer(p.tanh, [x]), floats(2, 3)),
}
