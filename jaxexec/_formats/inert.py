"""Attributes that change no result, on whichever op they stand. Any other that a rule does not take is an error."""

import re
from typing import Any

_WORDS = (
    # Bookkeeping of Paddle's passes and tools.
    "op_role op_role_var op_namescope op_callstack struct_name with_quant_attr chunk_id stop_gradient persistable "
    "trainable origin_id grad_merge_cond_name skip_eager_deletion_vars op_dist_attr name "
    # The ranges that quantization tools note for a later converter.
    "out_threshold weight_scale activation_bits weight_bits quantize_weight_bits bit_length quantization_type "
    "skip_quant Scale_in Scale_in_eltwise Scale_out Scale_weights Scale_x Scale_y scale_out scale_x scale_y "
    "scale_in scale_in_eltwise scale_weights support_int8 "
    # The choice of a kernel or a device.
    "use_cudnn use_gpudnn use_mkldnn use_onednn use_quantizer mkldnn_data_type onednn_data_type force_fp32_output "
    "exhaustive_search workspace_size_MB use_addto force_cpu place place_type x_data_format y_data_format "
    "@enable_cache_runtime_context@ @ENABLE_CACHE_RUNTIME_CONTEXT@ @ALL_KERNELS_MUST_COMPUTE_RUNTIME_SHAPE@ "
    # A rule that acts on it takes it as a parameter.
    "is_test"
)
_NAMES = frozenset(_WORDS.split())
# Those tools also name attributes after a slot or a variable: Input0_threshold, Filter_scale, conv.w_0_quant_scale.
_RANGES = re.compile(r"\w+\d_threshold|(Input|Filter|Output|Out|W|X|Y)\d*_scale|.+_quant_scale|.+\.(min|max)")


class _Ignored:
    def __contains__(self, name: str) -> bool:
        return name in _NAMES or bool(_RANGES.fullmatch(name))


IGNORED = _Ignored()

# Left by oneDNN's fusing passes, and harmless until they are set.
NEUTRAL: dict[str, Any] = {
    "fuse_activation": "",
    "fuse_alpha": 0.0,
    "fuse_beta": 0.0,
    "fuse_brelu": False,
    "fuse_brelu_threshold": 6.0,
    "fuse_relu": False,
    "fuse_relu_before_depthwise_conv": False,
    "fuse_residual_connection": False,
    "fuse_with_relu": False,
    "fused_reshape_Out": (),
    "fused_reshape_X": (),
    "fused_reshape_Y": (),
    "fused_transpose_Out": (),
    "fused_transpose_X": (),
    "fused_transpose_Y": (),
}
