from table import Row, floats, raw


def coalesce(p, x, y, **attrs):
    block, parts = p.static.default_main_program().global_block(), [x * 2, y * 3]
    fused = block.create_var(name="fused", dtype="float32")
    outputs = {"Output": parts, "FusedOutput": fused}
    block.append_op(type="coalesce_tensor", inputs={"Input": parts}, outputs=outputs, attrs={"dtype": 5, **attrs})
    return parts, fused


def write_fused(p, x, y):
    parts, fused = coalesce(p, x, y, copy_data=True, use_align=True, align_size=16)
    raw(p, "scale", {"X": fused}, {"Out": fused}, scale=0.5)
    return [raw(p, "depend", {"X": part, "Dep": fused}, {"Out": part})[0] + 1 for part in parts], p.shape(fused)


def write_part(p, x, y):
    parts, fused = coalesce(p, x, y, set_constant=True, constant=1.5, use_align=False)
    raw(p, "scale", {"X": parts[1]}, {"Out": parts[1]}, scale=4.0)
    return raw(p, "depend", {"X": fused, "Dep": parts[1]}, {"Out": fused})[0] + 1


def copies(p, x):
    h = x * 2
    kept = [raw(p, kind, {"X": h}, dst_place_type=0) for kind in ("memcpy", "memcpy_d2h")]
    shared = raw(p, "share_data", {"X": x * 3}) + 1
    raw(p, "scale", {"X": h}, {"Out": h}, scale=-1.0)
    return *kept, shared, h


def times_ten(p, x):
    """In place. Paddle orders a read of another view after it only if the reader needs the zero that this gives."""
    is_pir = p.__version__ >= "3"
    return (
        p.sum(p._C_ops.scale_(x, 10.0, 0.0, True) if is_pir else raw(p, "scale", {"X": x}, {"Out": x}, scale=10.0)[0])
        * 0
    )


def after(p, zero, view):
    """Unlike a sum, this never runs in place, over the view."""
    return p.concat([view, zero.reshape([1])])


def write_source(p, x):
    view = (source := x * 2).detach().detach()
    return after(p, times_ten(p, source), view)


def write_view(p, x):
    source = x * 2
    return after(p, times_ten(p, source.detach()), source)


def write_view_of_a_weight(p, x):
    weight = p.static.create_parameter([3], "float32", default_initializer=p.nn.initializer.Constant(3.0))
    return after(p, times_ten(p, weight.detach()) + p.sum(x), weight)


def write_in_a_branch(p, x):
    view = (source := x * 2).detach()
    return after(p, p.static.nn.cond(p.sum(x * x) > 0, lambda: times_ten(p, source), lambda: p.sum(x)), view)


def write_in_a_loop(p, x):
    """A ProgramDesc's loop overwrites its carries, and PIR's copies them."""
    view = (source := x * 2).detach()
    _, last = p.static.nn.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, h * 10), [p.zeros([1], "int64"), source])
    return after(p, p.sum(last), view)


def write_what_both_branches_give(p, x):
    source = x * 2
    result = p.static.nn.cond(p.sum(x) > 0, lambda: source, lambda: source.detach())
    return after(p, times_ten(p, result), source)


def grow(p, x):
    view = (source := x * 2).detach()
    p.assign(p.concat([view, x, x, x]), source)
    return after(p, p.sum(source), view)


def write_shared_buffer(p, x):
    view, _ = raw(p, "share_buffer", {"X": [source := x * 2]}, "Out XOut", share_dims_and_dtype=[True])
    return after(p, times_ten(p, view), source)


def write_view_of_a_part(p, x, y):
    parts, fused = coalesce(p, x, y, copy_data=True, use_align=False)
    fused.desc.set_shape([9])
    return after(p, times_ten(p, parts[1].detach()), fused)


def write_fused_in_pir(p, x, y):
    parts, fused = p._C_ops.coalesce_tensor([x * 2, y * 3], p.float32, True, False, False, 0.0, False, -1, -1, [], [])
    return after(p, times_ten(p, fused), parts[1])


ROWS = {
    **{
        build.__name__: Row(build, floats(3), steps=2)
        for build in (write_source, write_view, write_view_of_a_weight, write_in_a_branch, write_in_a_loop, grow)
    },
    "write_what_both_branches_give": Row(write_what_both_branches_give, floats(3), formats="pir"),
    "write_shared_buffer": Row(write_shared_buffer, floats(3), formats="desc"),
    "write_view_of_a_part": Row(write_view_of_a_part, floats(2, 3), floats(3), formats="desc"),
    "write_fused_in_pir": Row(write_fused_in_pir, floats(2, 3), floats(3), formats="pir"),
    "write_fused": Row(write_fused, floats(2, 3), floats(3), formats="desc"),
    "write_part": Row(write_part, floats(2, 3), floats(3), formats="desc"),
    "default_alignment": Row(
        lambda p, x, y: p.shape(coalesce(p, x, y, copy_data=True)[1]), floats(2, 3), floats(3), formats="desc"
    ),
    "copies": Row(copies, floats(2, 3), formats="desc"),
    "assign": Row(lambda p, x: p.assign(x) * x.detach(), floats(2, 3), grad=True),
}
