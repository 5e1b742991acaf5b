from table import Row, floats, raw

from ._gpu_only import gpu_only


def in_both_layouts(name, *options):
    def build(p, x):
        function = getattr(p.nn.functional, name)
        return [function(x, *options, data_format=layout) for layout in ("NHWC", "NCHW")]

    return Row(build, floats(2, 4, 2, 8), grad=True)


def cost_volume(p, x, y):
    x, y = (p.nn.functional.pad(z, [1] * 4) for z in (x, y))
    moves = [(i, j) for i in (0, 2, 4) for j in (0, 2, 4)]
    return p.stack([(x[:, :, 2:5:2, 2:6:2] * y[:, :, i : i + 3 : 2, j : j + 4 : 2]).mean(1) for i, j in moves], 1)


ROWS = {
    "correlation": gpu_only(
        "correlation",
        {"Input1": floats(2, 3, 5, 6), "Input2": floats(2, 3, 5, 6, seed=1)},
        "Output",
        cost_volume,
        grad="Input1 Input2",
        **{"pad_size": 1, "kernel_size": 1, "max_displacement": 2, "stride1": 2, "stride2": 2, "corr_type_multiply": 1},
    ),
    "pixel_shuffle": in_both_layouts("pixel_shuffle", 2),
    "pixel_unshuffle": in_both_layouts("pixel_unshuffle", 2),
    "channel_shuffle": in_both_layouts("channel_shuffle", 2),
    "temporal_shift": in_both_layouts("temporal_shift", 2, 0.3),
    "shuffle_channel": Row(
        lambda p, x: raw(p, "shuffle_channel", {"X": x}, group=2), floats(1, 6, 1, 2), grad=True, formats="desc"
    ),
    "shuffle_channel_pir": Row(
        lambda p, x: p._C_ops.shuffle_channel(x, 2), floats(1, 6, 1, 2), grad=True, formats="pir"
    ),
    "unfold": Row(
        lambda p, x: p.nn.functional.unfold(x, [2, 3], [1, 2], [1, 0, 2, 1], [2, 1]), floats(1, 2, 5, 7), grad=True
    ),
    "fold": Row(
        lambda p, x: p.nn.functional.fold(x, [5, 7], [2, 3], [1, 2], [1, 0], [2, 1]), floats(1, 12, 15), grad=True
    ),
}
