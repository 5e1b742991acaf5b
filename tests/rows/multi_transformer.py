"""The op has only a GPU kernel, so NumPy gives the expected values, one token and one head at a time."""

import math

import numpy as np
from table import Row, floats

from ._gpu_only import _append

LAYERS, HEADS, WIDTH, ROOM = 2, 2, 8, 5
SHAPES = {
    **{"LnScale": (6,), "LnBias": (6,), "QKVW": (3, HEADS, WIDTH, 6), "QKVBias": (3, HEADS, WIDTH)},
    **{"OutLinearW": (HEADS * WIDTH, 6), "OutLinearBias": (6,), "FFNLnScale": (6,), "FFNLnBias": (6,)},
    **{"FFN1Weight": (6, 4), "FFN1Bias": (4,), "FFN2Weight": (4, 6), "FFN2Bias": (6,)},
    "CacheKV": (2, 2, HEADS, ROOM, WIDTH),
}
NAMES = {  # in Paddle 3
    **{"LnScale": "ln_scales", "LnBias": "ln_biases", "QKVW": "qkv_weights", "QKVBias": "qkv_biases"},
    **{"OutLinearW": "out_linear_weights", "OutLinearBias": "out_linear_biases", "CacheKV": "cache_kvs"},
    **{"FFNLnScale": "ffn_ln_scales", "FFNLnBias": "ffn_ln_biases", "X": "x", "SrcMask": "src_mask"},
    **{"FFN1Weight": "ffn1_weights", "FFN1Bias": "ffn1_biases", "FFN2Weight": "ffn2_weights"},
    **{"FFN2Bias": "ffn2_biases", "TimeStep": "time_step", "SeqLengths": "seq_lengths"},
}


def reference(given, pre, rms):
    def norm(z, name):
        z = z if rms else z - z.mean()
        return z / np.sqrt((z * z).mean() + 1e-5) * w[f"{name}Scale"] + w[f"{name}Bias"]

    out, caches = np.zeros_like(given["X"]), [cache.copy() for cache in given["CacheKV"]]
    decoding, lengths = "TimeStep" in given, given.get("SeqLengths")
    for row, x in enumerate(given["X"].astype("float64")):
        start = (given["TimeStep"][0] if lengths is None else lengths[row]) if decoding else 0
        x = x if decoding or lengths is None else x[: lengths[row]]
        for layer, cache in enumerate(caches):
            w = {slot: given[slot][layer] for slot in SHAPES}
            keys, values = cache[0, row].reshape(HEADS, WIDTH // 4, ROOM, 4), cache[1, row]
            qkv = [w["QKVW"] @ (norm(z, "Ln") if pre else z) + w["QKVBias"] for z in x]
            for place, (_, k, v) in enumerate(qkv, start):
                keys[:, :, place], values[:, place] = k.reshape(HEADS, -1, 4), v
            for token, (q, _, _) in enumerate(qkv):
                count = start + (len(x) if lengths is None else token + 1)
                mask = given["SrcMask"][row, 0, token, :count].copy()
                mask[-1] *= not decoding
                mask *= decoding or lengths is None
                heads = []
                for head in range(HEADS):
                    scores = np.exp([q[head] @ keys[head, :, t].ravel() / WIDTH**0.5 + mask[t] for t in range(count)])
                    heads.extend(scores / scores.sum() @ values[head, :count])
                z = x[token] + np.array(heads) @ w["OutLinearW"] + w["OutLinearBias"]
                z = z if pre else norm(z, "Ln")
                inner = (norm(z, "FFNLn") if pre else z) @ w["FFN1Weight"] + w["FFN1Bias"]
                z = z + np.array([u * (1 + math.erf(u / 2**0.5)) / 2 for u in inner]) @ w["FFN2Weight"] + w["FFN2Bias"]
                x[token] = z if pre else norm(z, "FFNLn")
        out[row, : len(x)] = x
    return [out, *caches]


def stack(form, step=None, lengths=None, pre=True, rms=False, cached=True):
    given = {
        slot: [floats(*shape, low=-1, high=1, seed=(slot, layer)) for layer in range(LAYERS)]
        for slot, shape in SHAPES.items()
    }
    given |= {"X": floats(2, 1 if step else 3, 6), "SrcMask": floats(2, 1, *((1, step + 1) if step else (3, 3)))}
    given |= {"TimeStep": np.int32([step])} if step else {}
    given |= {"SeqLengths": np.int32(lengths)} if lengths else {}
    if lengths and cached and not step:
        given["QKVBias"] = [0 * bias for bias in given["QKVBias"]]
    expected = reference(given, pre, rms)[: None if cached else 1]
    given = {slot: x for slot, x in given.items() if cached or slot != "CacheKV"}

    def build(p, *variables):
        inputs = dict(zip(given, p.utils.pack_sequence_as(list(given.values()), list(variables))))
        attrs = {"pre_layer_norm": pre, "epsilon": 1e-5, "dropout_rate": 0.0, "rotary_emb_dims": 0, "is_test": True}
        attrs |= {"dropout_implementation": "upscale_in_train", "act_method": "gelu", "trans_qkvw": True, "ring_id": -1}
        caches = [p.assign(cache) for cache in inputs.get("CacheKV", ())]
        inputs |= {"CacheKV": caches} if cached else {}
        if form == "desc":
            out = _append(p, "fused_multi_transformer", inputs, {"Out": inputs["X"]}, attrs)["Out"]
            ops = out.block.desc
            ops.op(ops.op_size() - 1).set_output("CacheKVOut", [cache.name for cache in caches])
            return [out, *caches]
        attrs |= {"residual_alpha": 1.0, "norm_type": "rmsnorm" if rms else "layernorm"}
        attrs |= {"use_neox_rotary_style": False, "gqa_group_size": -1}
        inputs = {NAMES[slot]: x for slot, x in inputs.items()}
        return [_append(p, "fused_multi_transformer_", inputs, {"out": inputs["x"]}, attrs)["out"], *caches]

    arrays = [array for x in given.values() for array in (x if isinstance(x, list) else [x])]
    return Row(build, *arrays, oracle=lambda p, *_: [p.assign(x) for x in expected], formats=form)


ROWS = {
    "encoder": stack("desc", pre=False, cached=False),
    "prompt": stack("desc"),
    "token": stack("desc", step=3),
    "padded": stack("pir", lengths=[3, 2], pre=False, cached=False),
    "padded_prompt": stack("pir", lengths=[2, 3], rms=True),
    "token_in_place": stack("pir", step=4),
    "token_by_lengths": stack("pir", step=3, lengths=[1, 3]),
}
