"""Calls that reach the lowerings of borders, resizing, sampling, ranking, detection, `einsum` and `rnn`."""

import numpy as np
from calls import Call, w
from native_cases import BOTH, RESIZING, conv, dense, image, last, planes, row, size, small, squashed, text, vector

MIRRORS = ["reflect", "replicate", "circular"]
INT32 = np.dtype("int32")


def volume(x=image):
    """With two slices that differ."""
    return Call("stack", xs=(x, Call("abs", x=x)), axis=2)


def points(reach=1.6):
    """A finite grid, part of which lies outside the image."""
    return Call("scale", x=Call("tanh", x=Call("matmul", x=last, y=w(6, 2))), scale=reach)


def maps(channels, **window):
    """Finite numbers for each place of a 3x2 window."""
    return Call("tanh", x=Call("conv2d", x=planes, filter=w(channels, 3, 3, 2), **window))


def deformable(groups, masked=True, x=None, **window):
    offset, mask = Call("scale", x=maps(12 * groups, **window), scale=2.5), maps(6 * groups, **window)
    args = {"offset": offset, "mask": mask if masked else None, "deformable_groups": groups}
    return Call("deformable_conv", x=x or conv(outputs=38), filter=w(5, 38, 3, 2), **args, **window)


def rnn(mode, layers, directions, hidden=19, **args):
    width, count = {"LSTM": 4, "GRU": 3}.get(mode, 1) * hidden, layers * directions
    inputs = [37 if sweep < directions else directions * hidden for sweep in range(count)]
    matrices = [Call("scale", x=w(width, depth), scale=0.3) for given in inputs for depth in (given, hidden)]
    states = [
        Call("reshape", x=Call("tanh", x=dense(row, count * hidden)), shape=(0, count, hidden))
        for _ in range(1 + (mode == "LSTM"))
    ]
    for matrix in matrices:
        matrix.declared = matrix.args["x"].shape
    return Call(
        "rnn",
        results=(1, 0, len(states)),
        x=Call("transpose", x=squashed(), perm=(1, 0, 2)),
        pre_state=tuple(Call("transpose", x=state, perm=(1, 0, 2)) for state in states),
        weight_list=(*matrices, *(w(width) for _ in matrices)),
        mode=mode,
        num_layers=layers,
        is_bidirec=directions == 2,
        **args,
    )


def yolo(iou_aware=False, **args):
    sizes = Call("expand", x=np.int32([[300, 451]]), shape=(size(image, 0), 2))
    args |= {"anchors": (10, 13, 30, 61), "class_num": 18, "iou_aware": iou_aware}
    head = Call("scale", x=Call("tanh", x=conv(outputs=46 + 2 * iou_aware)), scale=3.0)
    return Call("yolo_box", results=(1, 1), x=head, img_size=sizes, **args)


def regions(**args):
    """Three boxes in each image, some of them inverted or far outside. The kernel does not read the pixels of those."""
    corners = Call("reshape", x=Call("tanh", x=dense(finite(row), 12)), shape=(-1, 4))
    boxes = Call("add", x=Call("scale", x=corners, scale=14.0), y=np.float32([3, 2, 22, 15]))
    counts = Call("expand", x=np.int32([3]), shape=(size(image, 0),))
    return Call("roi_align", x=finite(image), boxes=boxes, boxes_num=counts, pooled_height=3, pooled_width=4, **args)


def finite(x):
    return Call("tanh", x=Call("where", condition=Call("equal", x=x, y=x), x=x, y=np.ones((), "float32")))


def einsum(equation, *operands):
    return Call("einsum", x=operands, equation=equation)


IMAGE_KERNELS = {
    "adaptive_pool": Call("pool2d", x=image, pooling_type="avg", kernel_size=(3, 5), adaptive=True),
    "affine_grid": Call("affine_grid", input=w(2, 2, 3), output_shape=(2, 1, 5, 7)),
    "argmax": Call("argmax", x=image, axis=1),
    "displaced_taps": deformable(2),
    "grid_sample": Call("grid_sample", x=image, grid=points()),
    "pad": Call("pad2d", x=image, paddings=(1, 2, 3, 0), mode="reflect"),
    "rnn": rnn("LSTM", 1, 2),
    "roi_align": regions(),
    "suppress": Call(
        "native.suppress", bboxes=w(2, 37, 4), scores=text, score_threshold=0.5, nms_top_k=9, keep_top_k=20
    ),
    "topk": Call("topk", results=(1, 1), x=text, k=5),
    "yolo_box": yolo(),
}
IMAGE_CASES = {
    "borders": [
        Call("pad", x=[conv(), image], paddings=[(0, 1, 0, 0, 2, 0, 1, 1), (0, 0, 1, -2, -1, 3, 0, 0)], pad_value=1.5),
        Call("pad2d", x=[conv(), planes], paddings=[(1, 2, 3, 0), (2, -1, -2, 4)], mode=[*MIRRORS, "constant", "edge"]),
        Call("pad2d", x=last, paddings=(0, 30, 40, 1), mode=MIRRORS[1:], data_format="NHWC"),
        Call("pad3d", x=[volume(), volume(conv())], paddings=(1, 2, 0, 3, 1, 1), mode=MIRRORS),
        Call("pad3d", x=Call("unsqueeze", x=text, axis=(3, 4)), paddings=(0, 0, 0, 0, 9, 5), mode=MIRRORS),
        Call("pad3d", x=volume(last), paddings=(2, 1, 1, 0, 0, 3), mode="reflect", data_format="NDHWC"),
    ],
    "more resizing": [
        Call("bicubic_interp", x=[image, planes], scale=[(2.0,), (3.0, 2.0)], interp_method="bicubic", **RESIZING),
        Call("bicubic_interp", x=small, out_h=[4, 6], out_w=5, interp_method="bicubic", **RESIZING),
        Call("linear_interp", x=text, out_w=[50, 9], interp_method="linear", data_format=["NCW", "NWC"], **RESIZING),
        Call("nearest_interp", x=[text, volume()], scale=[(2.0,), (3.0,)], interp_method="nearest", **RESIZING),
        Call("trilinear_interp", x=volume(), scale=[(2.0,), (3.0, 1.0, 1.0)], interp_method="trilinear", **RESIZING),
        Call("trilinear_interp", x=volume(small), out_d=3, out_h=4, out_w=11, interp_method="trilinear", **RESIZING),
        Call("pool2d", x=[image, conv()], pooling_type="avg", kernel_size=[(3, 5), (1, 20), (4, 4)], adaptive=True),
        Call("max_pool2d_with_index", x=[image, conv()], kernel_size=[(3, 5), (1, 1), (20, 2)], adaptive=True),
    ],
    "sampling": [
        *(
            Call("grid_sample", x=[image, planes], grid=points(reach), padding_mode=beyond, align_corners=BOTH)
            for beyond, reach in (("zeros", 1.3), ("border", 1.3), ("reflection", 6.0))
        ),
        # These points lie on pixels or halfway between them, and some are not finite.
        Call(
            "grid_sample",
            x=Call("slice", x=small, axes=(2,), starts=(1,), ends=(6,)),
            grid=Call(
                "scale",
                x=Call("round", x=Call("scale", x=Call("slice", x=last, axes=(3,), starts=(0,), ends=(2,)), scale=6.0)),
                scale=0.125,
            ),
            mode=["nearest", "nearest", "nearest", "bilinear"],
            padding_mode=["zeros", "border", "reflection"],
            ties_to_even=BOTH,
        ),
        Call(
            "affine_grid",
            input=Call("reshape", x=Call("tanh", x=dense(row, 6)), shape=(0, 2, 3)),
            output_shape=(1, 1, size(image, 2), 5),
            align_corners=BOTH,
        ),
        deformable(1, paddings=(1, 1)),
        deformable(2, masked=False, strides=(2, 1), dilations=(1, 2)),
    ],
    "ranking": [
        *(
            Call(name, x=Call("round", x=[image, last]), axis=[1, -1, 0, 2], keepdims=BOTH, dtype=[None, INT32])
            for name in ("argmax", "argmin")
        ),
        Call("argmax", x=[image, Call("round", x=text)], flatten=True, keepdims=BOTH),
        Call("topk", results=(1, 1), x=[text, Call("abs", x=Call("round", x=row))], k=[5, 37, 1], largest=BOTH),
        Call("topk", results=(1, 1), x=Call("flatten", x=small, start_axis=1, stop_axis=3), k=[3, 40], largest=BOTH),
        Call("topk", results=(1, 1), x=image, k=2, axis=1),
        Call("argsort", results=(1, 1), x=Call("abs", x=Call("round", x=text)), axis=[-1, 1], descending=BOTH),
    ],
    "detection": [
        yolo(conf_thresh=[0.3, 0.01], clip_bbox=BOTH, scale_x_y=[1.0, 1.2], downsample_ratio=8),
        yolo(iou_aware=True, iou_aware_factor=0.4, conf_thresh=0.4),
        regions(spatial_scale=[1.0, 0.5, 9.0], sampling_ratio=[-1, 2, 0], aligned=BOTH),
    ],
    "einsum": [
        einsum(["bij,bkj->bik", "bij,bij->b", "...j,...j", "bij,ckj->kcb", "bij,bkl->bilk"], squashed(), squashed()),
        einsum(["nchw,nkhw->nck", "nchw,nkhw->wk"], Call("tanh", x=image), Call("tanh", x=conv())),
        einsum(["bij,jk", "b...j,jk->k...b"], text, w(37, 5)),
        einsum("i,j", vector, w(4)),
        einsum(["nchw->wnhc", "nchw->hn", "b...a", "nchw->"], Call("tanh", x=conv())),
    ],
    "rnn": [
        rnn("LSTM", 2, 2),
        rnn("GRU", 1, 2, sequence_length=Call("argmax", x=Call("slice", x=row, axes=(1,), starts=(0,), ends=(15,)))),
        rnn("GRU", 1, 1, hidden=75),
        rnn("RNN_TANH", 2, 1, dropout_prob=0.5, is_test=True),
        rnn("RNN_RELU", 1, 1, hidden=3),
    ],
}
