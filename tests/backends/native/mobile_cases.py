"""Calls that reach the lowerings that train mobile networks: those of batch norm and depthwise convolutions."""

from native_cases import DILATED, conv, conv_grad, image, last, small

MOBILE_KERNELS = {
    "depthwise_filter_grad": conv_grad(image, 1, 19, (3, 3), groups=19, paddings=(1, 1)),
    "depthwise_transposed": conv_grad(image, 1, 19, (3, 3), groups=19, paddings=(1, 1), strides=(2, 2)),
}
MOBILE_CASES = {
    "depthwise gradients": [
        *(
            conv_grad(conv(), 1, 21, (side, side), groups=21, paddings=(side // 2,) * 2, strides=strides)
            for side, strides in ((1, [(1, 1), (2, 2)]), (3, [(1, 1), (2, 2)]), (5, [(2, 1), (1, 2)]), (7, (1, 1)))
        ),
        *(conv_grad(image, 1, 19, window, groups=19, **DILATED) for window in ((3, 3), (2, 4))),
        conv_grad(small, 1, 8, (3, 2), groups=8, strides=(4, 2), dilations=[(2, 2), (1, 3)], paddings=(3, 4)),
        conv_grad(last, 1, 6, (3, 3), groups=6, paddings=(1, 1), data_format="NHWC"),
    ],
}
