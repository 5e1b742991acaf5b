"""Calls that reach the lowerings of cross entropy, CTC, dropout, trained `rnn` and the gradients of indexing."""

import numpy as np
from calls import Call, w
from image_cases import finite, rnn
from indexing_cases import BOOL, FLOAT32, around, column, length
from native_cases import BOTH, below, conv, dense, image, row, size, small, squashed, text, vector, whole

MODES = ["upscale_in_train", "downgrade_in_infer"]
REDUCTIONS = ["mean", "sum", "none"]


def first(x, axis):
    return Call("slice", x=x, axes=(axis,), starts=(0,), ends=(1,))


def pulled_back(name, results=(1,), **args):
    """The grad op, given a gradient that differs from element to element."""
    return Call(f"{name}_grad", results=results, out_grad=Call("tanh", x=Call(name, **args)), **args)


def cross_entropies(scores, label, axis, **args):
    loss_grad = Call("tanh", x=first(scores, axis))
    args |= {"label": label, "axis": axis}
    return [
        Call("cross_entropy_with_softmax", results=(1, 1), logits=scores, **args),
        Call("cross_entropy_with_softmax_grad", softmax=scores, loss_grad=loss_grad, **args),
    ]


def nll_losses(x, classes):
    label = Call("squeeze", x=below(classes, first(x, 1)), axis=(1,))
    for reduction in REDUCTIONS:
        args = {"x": x, "label": label, "weight": [w(classes, low=0.1), None], "ignore_index": 2}
        yield Call("nll_loss", results=(1, 1), reduction=reduction, **args)
        yield pulled_back("nll_loss", reduction=reduction, **args)


def chances(x=text):
    return Call("sigmoid", x=x)


def lengths(most):
    return Call("squeeze", x=below(most + 1, first(row, 1)), axis=(1,))


def trained(mode, layers, directions, native=True, **options):
    """The gradient of an `rnn` whose results all have gradients. Only the op of Paddle's may have several layers."""
    args = rnn(mode, layers, directions, **options).args
    x = Call("transpose", x=finite(squashed()), perm=(1, 0, 2), declared=(-1, -1, 37))
    args |= {"x": x, "pre_state": tuple(map(finite, args["pre_state"]))}
    args["weight_list"] = tuple(Call("scale", x=one) for one in args["weight_list"])  # the same for both ops
    kept = Call("native.rnn" if native else "rnn", results=(0, 0, 0, 1), **args)
    out_grad = Call("transpose", x=finite(dense(outputs=directions * options.get("hidden", 19))), perm=(1, 0, 2))
    return Call(
        f"{kept.name}_grad",
        results=(1, len(args["pre_state"]), len(args["weight_list"])),
        **{name: arg for name, arg in args.items() if name not in ("dropout_prob", "seed")},
        **({"kept": (kept,)} if native else {"reserve": kept}),
        out_grad=out_grad,
        state_grad=args["pre_state"][::-1],
    )


def ctc(classes, spread=3.0, **args):
    """Some labels repeat, some are the blank, and some sequences are too short for theirs."""
    logits = Call("transpose", x=Call("scale", x=finite(dense(outputs=classes)), scale=spread), perm=(1, 0, 2))
    frames = Call("minimum", x=Call("scale", x=lengths(9), bias=6.0), y=length())
    label = below(min(classes, 4), Call("slice", x=row, axes=(1,), starts=(1,), ends=(11,)), "int32")
    return Call("warpctc", logits=logits, label=label, logits_length=frames, labels_length=lengths(10), **args)


def ctc_grad(forward, **args):
    given = {name: forward.args[name] for name in ("logits", "logits_length")}
    return Call("warpctc_grad", warpctcgrad=forward, loss_grad=finite(first(row, 1)), **given, **args)


SEQUENCE_KERNELS = {
    "ctc": ctc(19),
    **dict.fromkeys(["rnn_training", "rnn_grad"], trained("GRU", 1, 2)),
    **dict.fromkeys(["fold_in", "dropout_mask", "masked"], Call("dropout", x=dense(), p=0.3)),
    "gaussian": Call("add", x=dense(), y=Call("gaussian", shape=(size(text, 0), size(text, 1), 24))),
    "uniform": Call("add", x=dense(), y=Call("uniform", dtype=FLOAT32, shape=(24,), seed=5)),
    "cross_entropy": Call("cross_entropy", x=chances(), label=below(37, first(text, 2))),
    "cross_entropy_grad": cross_entropies(text, below(37, first(text, 2)), 2)[1],
    "scatter_add": pulled_back("index_select", x=small, index=below(6, vector), axis=2),
}
SEQUENCE_CASES = {
    "ctc": [
        Call(
            "sequence_mask", x=[lengths(14), below(9, row, "int32")], max_len=[7, length()], out_dtype=[FLOAT32, BOOL]
        ),
        ctc(37, [3.0, 60.0], results=(1, 1), blank=[0, 36, 2]),
        ctc_grad(ctc(3, results=(0, 1)), norm_by_times=BOTH),
    ],
    "trained rnn": [
        trained("LSTM", 1, 2, sequence_length=lengths(14)),
        trained("GRU", 1, 1, hidden=75),
        trained("RNN_TANH", 1, 1, hidden=3),
        rnn("GRU", 2, 2, dropout_prob=0.4),
    ],
    "random": [
        Call(
            "dropout", results=(1, 1), x=[dense(), conv(), image], p=[0.3, 1.0, 0.0], mode=MODES, axis=[(), (), (0, -1)]
        ),
        Call(
            "dropout", results=(1, 1), x=dense(), p=0.3, seed=[7, -(2**40)], fix_seed=BOTH, is_test=[False, False, True]
        ),
        Call("dropout", x=dense(), seed_tensor=[np.int32([0]), np.int32([-5])], axis=(1,)),
        Call("dropout_grad", mask=whole(image, "uint8", 1.0), out_grad=conv(outputs=19), p=0.3, mode=MODES),
        Call("dropout_grad", out_grad=dense(), p=0.3, mode=MODES, is_test=True),
        Call(
            "add",
            x=dense(),
            y=Call("uniform", dtype=FLOAT32, shape=(size(text, 0), 1, 24), min=[0.0, -3.0], max=1.0, seed=[0, 9]),
        ),
        Call("add", x=dense(), y=Call("bernoulli", x=Call("full_like", x=dense(), value=0.7))),
        Call(
            "add",
            x=dense(),
            y=Call("gaussian", shape=(size(text, 0), size(text, 1), 24), mean=0.5, std=2.0, seed=[0, 7]),
        ),
        Call("bernoulli", x=Call("sigmoid", x=Call("round", x=finite(text)))),
    ],
    "cross entropy": [
        *cross_entropies(Call("scale", x=text, scale=30.0), below(37, first(text, 2)), -1, ignore_index=5),
        *cross_entropies([conv(outputs=19), image], below(20, first(image, 1), "int32"), 1, ignore_index=19),
        *cross_entropies(chances(row), below(37, first(row, 1)), 1, use_softmax=False, ignore_index=5),
        *cross_entropies(chances(), chances(squashed()), -1, soft_label=True, use_softmax=BOTH),
        Call("cross_entropy", x=chances(), label=Call("squeeze", x=below(37, first(text, 2)), axis=(2,))),
        Call("cross_entropy_grad", x=chances(row), label=below(37, first(row, 1)), y_grad=first(row, 1)),
        *nll_losses(row, 37),
        *nll_losses(small, 8),
        Call("label_smooth", x=text, prior_dist=[None, w(1, 37)], epsilon=0.1),
        Call("label_smooth_grad", out_grad=text, epsilon=0.1),
    ],
    "gradients of indexing": [
        pulled_back("embedding", x=[below(11), below(11, row, "int32")], weight=w(11, 19), padding_idx=[-1, 3]),
        pulled_back("embedding", x=below(12, row), weight=[w(11, 1), w(11, 300)], padding_idx=11),
        pulled_back("gather", x=small, index=[around(6, vector), column(below(6, vector))], axis=[1, 2, -1]),
        pulled_back("gather", x=text, index=[np.int64([-1, 0, 0]), np.array(0)], axis=[0, 2]),
        pulled_back("index_select", x=[image, conv()], index=below(19, vector), axis=1, wraps=False),
        pulled_back(
            "gather_nd", x=w(5, 5, 3), index=[column(around(5)), Call("stack", xs=(around(5), below(5)), axis=-1)]
        ),
        pulled_back("gather_nd", x=image, index=np.int64([[0, 3, -1], [-1, 18, 0], [0, 3, -1]])),
        pulled_back("take_along_axis", x=text, indices=around(37), axis=-1),
        pulled_back("take_along_axis", x=w(4, 37), indices=below(4, row), axis=0),
        pulled_back("index_sample", x=row, index=below(37, row, "int32")),
    ],
}
