"""Every layer of `paddle.nn`, in families that `with_paddle.py` exports as one model each."""

import numpy as np

import paddle  # isort: skip
from paddle import nn  # isort: skip

_IS_PIR = paddle.__version__ >= "3"
EXCUSED = {
    "Layer": "it is the base class, and computes nothing",
    "RNNCellBase": "it is the base class of the cells",
    "AdaptiveLogSoftmaxWithLoss": "it branches on a tensor in Python, so Paddle cannot export it",
    "SyncBatchNorm": "Paddle has no CPU kernel for it, and refuses to export it without one",
    **({} if _IS_PIR else {"RReLU": "Paddle 2 cannot run its own export of it"}),
}
_RANDOM = np.random.RandomState(0)


def _floats(*shape):
    return _RANDOM.randn(3, *shape).astype("float32")


INPUTS = {  # each has a batch of three
    "rows": _floats(4) * 3,
    "others": _floats(4),
    "thirds": _floats(4),
    "chances": _RANDOM.uniform(0.05, 0.95, (3, 4)).astype("float32"),
    "signs": np.sign(_floats(4)),
    "sign": np.int64([1, -1, 1]),
    "label": np.int64([3, 0, 2]),
    "labels": np.int64([[3, 0, -1, 1], [1, -1, 0, 0], [0, 1, 2, 3]]),
    "words": np.int32([[1, 2], [3, 3], [2, 1]]),
    "counts": np.int32([2, 2, 1]),
    "lengths": np.int32([5, 3, 4]),
    "steps": _floats(5, 4),
    "lattice": _floats(5, 3, 4),
    "1D": _floats(4, 8),
    "2D": _floats(4, 6, 8),
    "3D": _floats(4, 4, 6, 4),
}


class Case:
    """A layer, the names of its inputs, and optionally `call(layer, *inputs)`. An option may be another Case."""

    def __init__(self, name, on, *options, call=None, **keywords):
        self.name, self.on, self.options, self.keywords = name, on.split(), options, keywords
        self.call = call or (lambda layer, *inputs: layer(*inputs))

    def build(self):
        options = [option.build() if isinstance(option, Case) else option for option in self.options]
        return getattr(nn, self.name)(*options, **self.keywords)

    def __repr__(self):
        return f"{self.name}{self.options}{self.keywords or ''}"


def each(names, on, *options, **keywords):
    """A `*` stands for 1D, 2D and 3D in turn."""
    return [
        Case(name.replace("*", rank), on.replace("*", rank), *options, **keywords)
        for name in names.split()
        for rank in (("1D", "2D", "3D") if "*" in name else ("",))
    ]


def _unpool(layer, x):
    return layer(*getattr(nn.functional, f"max_pool{x.ndim - 2}d")(x, 2, return_mask=True))


def _with_lengths(layer, x, lengths):
    return layer(x, sequence_length=lengths)


def _time_major(layer, x):
    return layer(x.transpose([1, 0, 2]))


def _twice(layer, x):
    return layer(x, layer(x)[1])


def _ctc(layer, steps, words, lengths, counts):
    return layer(steps.transpose([1, 0, 2]), words, lengths.astype("int64"), counts.astype("int64"))


def _fixed(layer, *inputs):
    """For the layers that Paddle exports only with a known batch size."""
    return layer(*[x.reshape([3, *x.shape[1:]]) for x in inputs])


def _listed(container, x):
    return container[0](x)


def _beam_search(parts, x):
    cell, embedding, head = parts
    return nn.dynamic_decode(nn.BeamSearchDecoder(cell, 0, 1, 2, embedding, head), x, max_step_num=4)[0]


def _decoder_parts():
    return [nn.GRUCell(4, 4), nn.Embedding(5, 4), nn.Linear(4, 5)]


def _parameter():
    return paddle.create_parameter([4], "float32")


class Container(Case):
    """Its option is a function that makes what it holds."""

    def build(self):
        return getattr(nn, self.name)(self.options[0]())


_ENCODER = Case("TransformerEncoderLayer", "steps", 4, 2, 6, activation="gelu", normalize_before=True)
_DECODER = Case("TransformerDecoderLayer", "steps steps", 4, 2, 6)
_RECURRENT = "LSTM GRU SimpleRNN"

FAMILIES = {
    "activations": [
        *each("CELU ELU GELU GLU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LeakyReLU LogSigmoid", "rows"),
        *each("LogSoftmax Mish PReLU ReLU ReLU6 SELU Sigmoid Silu Softmax Softplus Softshrink", "rows"),
        *each("Softsign Swish Tanh Tanhshrink ThresholdedReLU Dropout AlphaDropout", "rows"),
        *each("Softmax2D Dropout2D FeatureAlphaDropout Flatten", "2D"),
        *each("Maxout ChannelShuffle PixelShuffle PixelUnshuffle", "2D", 2),
        Case("GELU", "rows", True),
        *(each("RReLU", "rows") if _IS_PIR else []),
        Case("PReLU", "2D", 4),
        Case("Dropout", "rows", mode="downscale_in_infer"),
        Case("Dropout3D", "3D"),
        Case("Unflatten", "1D", 2, [2, 4]),
    ],
    "dense": [
        Case("Linear", "steps", 4, 2),
        Case("Bilinear", "rows others", 4, 4, 2),
        Case("Embedding", "label", 4, 2, padding_idx=0),
        *each("CosineSimilarity PairwiseDistance", "rows others"),
        *each("BatchNorm* InstanceNorm*", "*", 4),
        *each("BatchNorm LocalResponseNorm", "2D", 4),
        Case("GroupNorm", "2D", 2, 4),
        Case("LayerNorm", "2D", [6, 8]),
        Case("SpectralNorm", "rows", [3, 4], power_iters=2, call=_fixed),
        Case("Sequential", "rows", Case("Linear", "", 4, 2), Case("Tanh", "")),
        Container("Sequential", "rows", lambda: nn.utils.weight_norm(nn.Linear(4, 2))),
        Container("Sequential", "rows", lambda: nn.utils.spectral_norm(nn.Linear(4, 2))),
        Container("LayerList", "rows", lambda: [nn.Linear(4, 2)], call=_listed),
        Container("LayerDict", "rows", lambda: {"a": nn.Linear(4, 2)}, call=lambda layers, x: layers["a"](x)),
        Container("ParameterList", "rows", lambda: [_parameter()], call=lambda weights, x: weights[0] * x),
        Container("ParameterDict", "rows", lambda: {"a": _parameter()}, call=lambda weights, x: weights["a"] * x),
    ],
    "convolutions": [
        *each("Conv* Conv*Transpose", "*", 4, 2, 3, stride=2, padding=1),
        *each("Conv*", "*", 4, 4, 3, groups=4, padding=1, padding_mode="reflect"),
        *each("Conv2D Conv2DTranspose", "2D", 8, 2, 2, dilation=2, groups=2, data_format="NHWC"),
        Case("Unfold", "2D", 3, 2, 1),
        Case("Fold", "1D", [3, 5], 2, call=_fixed),
        *each("UpsamplingBilinear2D UpsamplingNearest2D", "2D", scale_factor=2),
        Case("Upsample", "1D", [5], mode="linear", data_format="NCW"),
        Case("Upsample", "2D", [9, 5], mode="bicubic"),
        Case("Upsample", "2D", [3, 5], mode="area"),
        Case("Upsample", "3D", [3, 7, 5], mode="trilinear", data_format="NCDHW"),
    ],
    "pooling": [
        *each("AvgPool* MaxPool*", "*", 3, 2, 1, ceil_mode=True),
        *each("AdaptiveAvgPool* AdaptiveMaxPool*", "*", 3),
        *each("AdaptiveMaxPool2D", "2D", 4, return_mask=True),
        *each("MaxUnPool*", "*", 2, call=_unpool),
        *each("LPPool1D", "1D", 2.0, 2),
        *each("LPPool2D", "2D", 2.0, 2),
        Case("FractionalMaxPool2D", "2D", 3, random_u=0.3),
        Case("FractionalMaxPool3D", "3D", 3, random_u=0.6, return_mask=True),
        *each("Pad* ZeroPad* CircularPad* ReflectionPad* ReplicationPad*", "*", 2),
        *each("ConstantPad*", "*", 1, 0.5),
    ],
    "losses": [
        *each("L1Loss MSELoss SmoothL1Loss", "rows others"),
        *each("BCEWithLogitsLoss KLDivLoss PoissonNLLLoss MultiLabelSoftMarginLoss", "rows chances"),
        *each("HingeEmbeddingLoss SoftMarginLoss", "rows signs"),
        *each("CrossEntropyLoss NLLLoss MultiMarginLoss", "rows label"),
        *each("TripletMarginLoss TripletMarginWithDistanceLoss", "rows others thirds"),
        Case("CrossEntropyLoss", "rows chances", soft_label=True, reduction="none"),
        Case("BCELoss", "chances chances"),
        Case("CosineEmbeddingLoss", "rows others sign"),
        Case("GaussianNLLLoss", "rows others chances"),
        Case("MarginRankingLoss", "rows others signs"),
        Case("MultiLabelMarginLoss", "rows labels", call=_fixed),
        Case("HSigmoidLoss", "rows label", 4, 5),
        Case("CTCLoss", "steps words lengths counts", call=_ctc),
        Case("RNNTLoss", "lattice words lengths counts"),
    ],
    "recurrent": [
        *each(_RECURRENT, "steps", 4, 3, call=_twice),
        *each(_RECURRENT, "steps lengths", 4, 3, 2, "bidirect", dropout=0.5, call=_with_lengths),
        *each(_RECURRENT, "steps", 4, 3, time_major=True, call=_time_major),
        Case("SimpleRNN", "steps", 4, 3, activation="relu"),
        *([Case("LSTM", "steps", 4, 3, proj_size=2)] if _IS_PIR else []),
    ],
    "cells": [
        *each("LSTMCell GRUCell SimpleRNNCell", "rows", 4, 3, call=_twice),
        Case("RNN", "steps", Case("LSTMCell", "", 4, 3, bias_ih_attr=False, bias_hh_attr=False), time_major=True),
        Case("RNN", "steps lengths", Case("GRUCell", "", 4, 3), is_reverse=True, call=_with_lengths),
        Case("BiRNN", "steps", Case("LSTMCell", "", 4, 3), Case("LSTMCell", "", 4, 3)),
        # Paddle 3 fails to export this search.
        *([] if _IS_PIR else [Container("LayerList", "rows", _decoder_parts, call=_beam_search)]),
    ],
    "attention": [
        Case("MultiHeadAttention", "steps", 4, 2, need_weights=True),
        Case("TransformerEncoder", "steps", _ENCODER, 2),
        Case("TransformerDecoder", "steps steps", _DECODER, 1),
        Case("Transformer", "steps steps", 4, 2, 1, 1, 6),
    ],
}


class BucketDispatcher(nn.Layer):
    """Those of the cases that this Paddle has, side by side, with no weight left at zero or one."""

    def __init__(self, cases):
        super().__init__()
        self.cases = [case for case in cases if hasattr(nn, case.name)]
        self.members = nn.LayerList([case.build() for case in self.cases])
        self.names = sorted({name for case in self.cases for name in case.on})
        self.labels = []  # for each output, its case
        for weight in self.state_dict().values():
            weight.set_value(weight.numpy() + _RANDOM.uniform(0, 0.3, weight.shape).astype("float32"))

    def forward(self, inputs):
        return _results(self, dict(zip(self.names, inputs)))


@paddle.jit.not_to_static
def _results(family, inputs):
    results, family.labels = [], []
    for case, layer in zip(family.cases, family.members):
        found = paddle.utils.flatten(paddle.jit.dy2static.Call(case.call)(layer, *[inputs[name] for name in case.on]))
        results += [result.clone() for result in found]
        family.labels += [repr(case)] * len(found)
    return results


def uncovered():
    """The names of the layers that no family holds and no reason excuses."""
    held = {type(layer) for cases in FAMILIES.values() for layer in BucketDispatcher(cases).members.sublayers()}
    layers = {found for found in vars(nn).values() if isinstance(found, type) and issubclass(found, nn.Layer)}
    return sorted({layer.__name__ for layer in layers - held} - EXCUSED.keys())
