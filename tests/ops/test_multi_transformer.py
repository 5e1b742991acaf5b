"""`fused_multi_transformer` refuses what it cannot compute as Paddle does."""

import numpy as np
import pytest
from programs import Builder
from replay import Replay

import jaxexec


@pytest.mark.parametrize("mode", ["jit", "eager"])
@pytest.mark.parametrize(("step", "message"), [(0, "time step"), (5, "time step"), (2, "mask must have")])
def test_a_time_step_must_fit_the_caches_and_the_mask(mode, step, message):
    replay = Replay("multi_transformer", "token", "desc", mode)
    (name,) = (name for name, value in replay.record.feed.items() if value.dtype == np.int32)
    with pytest.raises(jaxexec.Error, match=message):
        replay.run(**{name: np.int32([step])})


@pytest.mark.parametrize(
    ("slots", "attrs", "message"),
    [
        ("RotaryPosEmb", {}, "rotary_tensor"),
        ("PreCaches", {}, "pre_caches"),
        ("SeqLengths", {}, "Hide the padding"),
        ("QKVBias", {}, "all of them or none"),
        ("", {"norm_type": "layernorm"}, "Pass seq_lens"),
        ("", {"ring_id": 0}, "ring_id"),
    ],
)
def test_an_unsupported_option_is_refused(slots, attrs, message):
    builder = Builder()
    x = builder.input("x", (1, 1, 4))
    inputs = dict.fromkeys(f"X LnScale QKVW OutLinearW FFNLnScale FFN1Weight FFN2Weight {slots}".split(), x)
    out = builder.op("fused_multi_transformer", inputs, **attrs)
    with pytest.raises(jaxexec.Error, match=message):
        builder.runner(out.name)(x=np.ones((1, 1, 4), "float32"))
