"""The module that declares each rule, so that a program imports only the rules that it uses.

`python tests/ops_page.py` writes this file. The names under no module have a legalizing row, and no rule.
"""

INDEX = """
:
    = c_comm_init c_comm_init_all c_comm_init_multitrainer c_gen_bkcl_id c_gen_nccl_id c_gen_xccl_id comm_init_all
    create_double_buffer_reader create_py_reader feed fetch gen_nccl_id memcpy_d2h_multi_io pylayer share_buffer

_shared.rounding:
    rounding.round

control.control_flow:
    if loops.drop_placeholder loops.known_trip_count loops.trip_count none_is_empty recurrent select_input select_output
    while

control.tapes:
    accumulate create_stack has_elements keep recall tuple_pop tuple_push zeros_unless

control.tensor_arrays:
    add_n_array array_length array_pop array_read array_to_tensor array_write arrays.append_row arrays.stack_rows
    create_array create_array_like slice_array slice_array_dense tensor_to_array

detection.anchors:
    anchor_generator density_prior_box prior_box

detection.average_precision:
    detection_map

detection.boxes:
    box_clip box_coder box_decoder_and_assign iou_similarity polygon_box_transform

detection.matching:
    bipartite_match mine_hard_examples similarity_focus

detection.proposals:
    collect_fpn_proposals distribute_fpn_proposals generate_proposals

detection.roi_pooling:
    psroi_pool psroi_pool_grad roi_align roi_align_grad roi_pool roi_pool_grad

detection.suppression:
    locality_aware_nms matrix_nms multiclass_nms3 nms

detection.yolo:
    yolo_box yolo_loss yolo_loss_grad

image.convolution:
    conv2d conv2d_grad conv2d_transpose conv2d_transpose_grad conv3d conv3d_grad conv3d_transpose conv3d_transpose_grad
    conv_bias conv_bias_grad

image.interpolation:
    bicubic_interp bicubic_interp_grad bilinear_interp bilinear_interp_grad linear_interp linear_interp_grad
    nearest_interp nearest_interp_grad trilinear_interp trilinear_interp_grad

image.patches:
    channel_shuffle channel_shuffle_grad correlation correlation_grad fold fold_grad pixel_shuffle pixel_shuffle_grad
    pixel_unshuffle pixel_unshuffle_grad temporal_shift temporal_shift_grad unfold unfold_grad

image.pooling:
    lp_pool2d lp_pool2d_grad pool2d pool2d_grad pool3d pool3d_grad spp spp_grad

image.sampling_grids:
    affine_grid affine_grid_grad deformable_conv deformable_conv_grad grid_sample grid_sample_grad

image.unpooling:
    fractional_max_pool2d fractional_max_pool3d max_pool2d_with_index max_pool3d_with_index max_pool_with_index_grad
    unpool unpool_grad

linalg.decompositions:
    cholesky cholesky_grad eig eig_grad eigh eigh_grad eigvals lu lu_grad lu_unpack lu_unpack_grad matrix_rank qr
    qr_grad svd svd_grad svdvals svdvals_grad

linalg.diagonals:
    diag diag_embed diag_grad diagonal diagonal_grad fill_diagonal fill_diagonal_grad fill_diagonal_tensor
    fill_diagonal_tensor_grad tril tril_grad triu triu_grad

linalg.matmul:
    fc linear_v2 linear_v2_grad matmul matmul_grad mul mul_grad scaled_matmul scaled_matmul_grad

linalg.norms:
    dist dist_grad frobenius_norm frobenius_norm_grad l1_norm l1_norm_grad norm norm_grad p_norm p_norm_grad renorm
    renorm_grad squared_l2_norm squared_l2_norm_grad

linalg.products:
    addmm addmm_grad bilinear bilinear_grad cross cross_grad dot dot_grad einsum einsum_grad fsp fsp_grad kron kron_grad
    multi_dot multi_dot_grad trace trace_grad

linalg.solvers:
    cholesky_solve cholesky_solve_grad det det_grad inverse inverse_grad lstsq lu_solve lu_solve_grad matrix_power
    matrix_power_grad slogdet slogdet_grad slogdet_v2 slogdet_v2_grad solve solve_grad triangular_solve
    triangular_solve_grad

losses.alignment_losses:
    warpctc warpctc_grad warprnnt warprnnt_grad

losses.cross_entropy:
    bpr_loss bpr_loss_grad cross_entropy cross_entropy2 cross_entropy_grad cross_entropy_grad2
    cross_entropy_with_softmax cross_entropy_with_softmax_grad hsigmoid_loss hsigmoid_loss_grad label_smooth
    label_smooth_grad margin_cross_entropy margin_cross_entropy_grad nll_loss nll_loss_grad

losses.losses:
    bce_loss bce_loss_grad hinge_loss hinge_loss_grad huber_loss huber_loss_grad identity_loss identity_loss_grad
    kldiv_loss kldiv_loss_grad log_loss log_loss_grad modified_huber_loss modified_huber_loss_grad rank_loss
    rank_loss_grad sigmoid_cross_entropy_with_logits sigmoid_cross_entropy_with_logits_grad teacher_student_sigmoid_loss
    teacher_student_sigmoid_loss_grad

losses.metrics:
    accuracy auc positive_negative_pair precision_recall

losses.text_metrics:
    chunk_eval ctc_align edit_distance

math.arithmetic:
    add add_grad add_n atan2 atan2_grad copysign copysign_grad divide divide_grad elementwise_pow elementwise_pow_grad
    floor_divide fmax fmax_grad fmin fmin_grad heaviside heaviside_grad increment lerp lerp_grad maximum maximum_grad
    minimum minimum_grad multiply multiply_grad nextafter pow pow_grad remainder remainder_grad scale subtract
    subtract_grad trunc_divide

math.bitwise:
    bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor

math.comparison:
    allclose clip clip_grad equal equal_all greater_equal greater_than isclose isfinite isinf isnan less_equal less_than
    logical_and logical_not logical_or logical_xor not_equal where where_grad

math.complex_numbers:
    angle angle_grad as_complex as_real complex complex_grad conj imag imag_grad real real_grad

math.cumulative:
    cummax cummax_grad cummin cummin_grad cumprod cumprod_grad cumsum cumsum_grad logcumsumexp logcumsumexp_grad

math.elementary:
    abs abs_grad acos acos_grad acosh acosh_grad asin asin_grad asinh asinh_grad atan atan_grad atanh atanh_grad ceil
    ceil_grad cos cos_grad cosh cosh_grad exp exp_grad expm1 expm1_grad floor floor_grad log log10 log10_grad log1p
    log1p_grad log2 log2_grad log_grad reciprocal reciprocal_grad rint rint_grad round round_grad rsqrt rsqrt_grad sign
    sin sin_grad sinh sinh_grad sqrt sqrt_grad square square_grad tan tan_grad tanh tanh_grad trunc trunc_grad

math.fourier:
    fft_c2c fft_c2c_grad fft_c2r fft_c2r_grad fft_r2c fft_r2c_grad frame frame_grad overlap_add overlap_add_grad stft
    stft_grad

math.reductions:
    all amax amax_grad amin amin_grad any logsumexp logsumexp_grad max max_grad mean mean_grad min min_grad prod
    prod_grad reduce_as reduce_as_grad sum sum_grad

math.special:
    digamma digamma_grad erf erf_grad erfinv erfinv_grad gammaincc gammaincc_grad gammaln gammaln_grad i0 i0_grad i0e
    i0e_grad i1 i1_grad i1e i1e_grad lgamma lgamma_grad logit logit_grad polygamma polygamma_grad

math.statistics:
    median median_grad nanmedian nanmedian_grad nansum nansum_grad std std_grad var var_grad

nn.activations:
    celu celu_grad elu elu_grad gelu gelu_grad hardshrink hardshrink_grad hardsigmoid hardsigmoid_grad hardswish
    hardswish_grad hardtanh hardtanh_grad leaky_relu leaky_relu_grad logsigmoid logsigmoid_grad maxout maxout_grad mish
    mish_grad prelu prelu_grad relu relu6 relu6_grad relu_grad rrelu rrelu_grad selu selu_grad sigmoid sigmoid_grad silu
    silu_grad soft_relu soft_relu_grad softplus softplus_grad softshrink softshrink_grad softsign softsign_grad stanh
    stanh_grad swiglu swiglu_grad swish swish_grad tanh_shrink tanh_shrink_grad thresholded_relu thresholded_relu_grad

nn.attention:
    flash_attn flash_attn_grad flash_attn_qkvpacked flash_attn_qkvpacked_grad flash_attn_unpadded
    flash_attn_unpadded_grad flash_attn_varlen_qkvpacked flash_attn_varlen_qkvpacked_grad flashmask_attention
    flashmask_attention_grad fused_rotary_position_embedding fused_rotary_position_embedding_grad fused_softmax_mask
    fused_softmax_mask_grad multihead_matmul

nn.dropout:
    dropout dropout_grad native.dropout_key native.keyed_dropout

nn.embedding:
    embedding embedding_grad

nn.feature_encoding:
    add_position_encoding add_position_encoding_grad cvm cvm_grad

nn.fused_layers:
    fused_attention fused_attention_grad fused_bias_act fused_bias_dropout_residual_layer_norm
    fused_bias_dropout_residual_layer_norm_grad fused_bias_residual_layernorm fused_embedding_eltwise_layernorm
    fused_fc_elementwise_layernorm fused_feedforward fused_feedforward_grad fused_gemm_epilogue fused_gemm_epilogue_grad
    rms_norm rms_norm_grad skip_layernorm

nn.graphs:
    reindex_graph segment_pool segment_pool_grad send_u_recv send_u_recv_grad send_ue_recv send_ue_recv_grad send_uv
    send_uv_grad

nn.multi_transformer:
    fused_multi_transformer

nn.normalization:
    affine_channel affine_channel_grad batch_norm batch_norm_grad batch_norm_inference batch_norm_inference_grad
    data_norm data_norm_grad group_norm group_norm_grad instance_norm instance_norm_grad layer_norm layer_norm_grad lrn
    lrn_grad spectral_norm spectral_norm_grad

nn.quantization:
    dequantize_linear dequantize_log fake_channel_wise_dequantize_max_abs fake_channel_wise_quantize_abs_max
    fake_channel_wise_quantize_dequantize_abs_max fake_dequantize_max_abs fake_quantize_abs_max
    fake_quantize_dequantize_abs_max fake_quantize_dequantize_moving_average_abs_max
    fake_quantize_moving_average_abs_max fake_quantize_range_abs_max moving_average_abs_max_scale quantization.factor
    quantization.levels quantization.scale quantization.step quantization.values quantize_linear
    straight_through_estimator_grad

nn.recurrent:
    cudnn_lstm cudnn_lstm_grad gru_unit gru_unit_grad rnn rnn_grad

nn.softmax:
    gumbel_softmax gumbel_softmax_grad log_softmax log_softmax_grad softmax softmax_grad

nn.weight_only:
    weight_dequantize weight_only_linear weight_quantize

random.choosing:
    class_center_sample multinomial sampling_id shuffle_batch shuffle_batch_grad top_p_sampling

random.sampling:
    batch_shape bernoulli binomial dirichlet exponential gaussian gaussian_inplace poisson randint random randperm seed
    standard_gamma truncated_gaussian_random uniform uniform_inplace

sequence.beam_search:
    beam_search beam_search_decode gather_tree

sequence.crf:
    crf_decoding cut_to_longest linear_chain_crf linear_chain_crf_grad viterbi_decode

sequence.rank_tables:
    array_to_lod_tensor lod_rank_table lod_tensor_to_array max_sequence_len merge_lod_tensor reorder_lod_tensor_by_rank
    reorder_lod_tensor_by_rank_grad shrink_rnn_memory shrink_rnn_memory_grad split_lod_tensor

sequence.sequence_layers:
    lod_reset lod_reset_grad row_conv row_conv_grad sequence_conv sequence_conv_grad sequence_enumerate
    sequence_expand_as sequence_expand_as_grad sequence_pool sequence_pool_grad sequence_reverse sequence_scatter
    sequence_scatter_grad sequence_softmax sequence_softmax_grad

sequence.sequence_recurrent:
    gru gru_gates gru_grad in_step_order lstm lstm_gates lstm_grad

sequence.sequences:
    im2sequence im2sequence_grad sequence_concat sequence_concat_grad sequence_erase sequence_expand
    sequence_expand_grad sequence_mask sequence_pad sequence_pad_grad sequence_reshape sequence_reshape_grad
    sequence_slice sequence_slice_grad sequence_unpad sequence_unpad_grad

sequence.tokenizer:
    faster_tokenizer

system.collectives:
    all_gather all_reduce all_to_all barrier broadcast places.ranks places.split reduce reduce_scatter

system.debugging:
    assert check_numerics print

system.hooks:
    hook.call

system.model_parallel:
    c_concat c_embedding c_embedding_grad c_softmax_with_cross_entropy c_softmax_with_cross_entropy_grad c_split

system.readers:
    get_places read

system.storage:
    load load_combine save_combine

tensor.aliasing:
    assign coalesce_tensor from_xshape require_unshared sizes.of_number split_coalesced write_through xshape

tensor.casting:
    cast

tensor.counting:
    bincount histogram nonzero unique unique_consecutive

tensor.creation:
    arange assign_value eye fill fill_grad full full_batch_size_like full_int_array full_like linspace logspace
    tril_indices triu_indices

tensor.dynamic_slices:
    set_value_with_tensor.at_offsets set_value_with_tensor_grad.at_offsets slice.at_offsets slice_grad.at_offsets
    strided_slice.at_offsets strided_slice_grad.at_offsets

tensor.indexing:
    gather gather_grad gather_nd gather_nd_grad index_sample index_sample_grad index_select index_select_grad
    masked_select masked_select_grad multiplex multiplex_grad one_hot shard_index take_along_axis take_along_axis_grad

tensor.joining:
    concat concat_grad partial_concat partial_concat_grad partial_sum partial_sum_grad split split_with_num stack
    stack_grad unstack unstack_grad

tensor.padding:
    pad pad2d pad2d_grad pad3d pad3d_grad pad_grad

tensor.repeating:
    broadcast_tensors broadcast_tensors_grad expand expand_as expand_as_grad expand_grad meshgrid meshgrid_grad
    repeat_interleave repeat_interleave_grad repeat_interleave_with_tensor_index
    repeat_interleave_with_tensor_index_grad tile tile_grad

tensor.scattering:
    index_add index_add_grad index_put index_put_grad masked_fill masked_fill_grad put_along_axis put_along_axis_grad
    scatter scatter_grad scatter_nd_add scatter_nd_add_grad

tensor.shapes:
    flatten flatten_grad flatten_to_matrix flatten_to_matrix_grad flip is_empty numel reshape reshape_grad roll
    roll_grad shape shape64 squeeze squeeze_grad transpose transpose_grad unsqueeze unsqueeze_grad

tensor.slicing:
    crop crop_grad set_value_grad set_value_with_tensor set_value_with_tensor_grad slice slice_grad strided_slice
    strided_slice_grad

tensor.sorting:
    argmax argmin argsort argsort_grad kthvalue kthvalue_grad max_with_index max_with_index_grad min_with_index
    min_with_index_grad mode mode_grad searchsorted topk topk_grad

training.adagrad:
    adadelta adagrad decayed_adagrad ftrl rmsprop

training.adam:
    adam adamax lamb merged_adam nadam radam

training.gradient_scaling:
    check_finite_and_unscale clip_by_norm get_tensor_from_selected_rows merge_selected_rows update_loss_scaling

training.higher_gradients:
    add_double_grad add_triple_grad batch_norm_double_grad celu_double_grad conv2d_double_grad conv3d_double_grad
    cos_double_grad cos_triple_grad divide_double_grad elu_double_grad instance_norm_double_grad log_double_grad
    matmul_double_grad matmul_triple_grad mul_double_grad multiply_double_grad multiply_triple_grad pow_double_grad
    pow_triple_grad rsqrt_double_grad scaled_matmul_double_grad sigmoid_double_grad sigmoid_triple_grad sin_double_grad
    sin_triple_grad softplus_double_grad sqrt_double_grad square_double_grad subtract_double_grad tanh_double_grad
    tanh_triple_grad

training.optimizers:
    asgd average_accumulates lars_momentum merged_momentum momentum proximal_gd rprop sgd sparse_momentum

training.schedules:
    pow2_decay_with_linear_warmup
"""
