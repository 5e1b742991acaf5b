"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from jaxexec._formats.table import Call, desc, pir

from ..tensor._legalize import SHAPE

desc("class_center_sample", ignore="ring_id", neutral={"rank": 0, "nranks": 1})

pir("class_center_sample", ignore="ring_id", neutral={"rank": 0, "nranks": 1})


def _batch_size_like(call: Call) -> None:
    names = [name for name in ("x", "shape", "input_dim_idx", "output_dim_idx") if name in call.args]
    call.args["shape"] = call.emit("batch_shape", **{name: call.args.pop(name) for name in names})


desc("uniform_random", "uniform", shape=SHAPE)
desc("uniform_random_batch_size_like", "uniform", x="Input", adapt=_batch_size_like)
desc("uniform_random_inplace", "uniform_inplace")
desc("gaussian_random", "gaussian", shape=SHAPE)
desc("gaussian_random_batch_size_like", "gaussian", x="Input", adapt=_batch_size_like)
desc("randint", shape=SHAPE)
desc("exponential", lam="lambda")
desc("seed", ignore="rng_name", neutral={"deterministic": False})
# What is drawn has a gradient of zero.
desc(
    "poisson_grad exponential_grad uniform_random_inplace_grad",
    "fill_grad",
    out_grad="Out@GRAD",
    outputs="X@GRAD",
    ignore="X Out lambda min max seed diag_num diag_step diag_val",
)

pir("seed", ignore="rng_name", neutral={"deterministic": False})
pir("random", low="from", high="to")
pir("poisson_grad exponential__grad random_grad", "fill_grad", ignore="from to")
pir("uniform_random_batch_size_like", "uniform", operands="x", adapt=_batch_size_like)
pir(
    "uniform_inplace_grad gaussian_inplace_grad",
    "fill_grad",
    ignore="min max mean std seed diag_num diag_step diag_val",
)
desc("gaussian_inplace_grad", "fill_grad", out_grad="out@GRAD", outputs="x@GRAD", ignore="mean std seed")
