"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

from jaxexec._formats.table import Call, Refusal, desc, pir


def _in_place(name: str, state: str) -> None:
    """PIR has another op, with the same operands, for each optimizer that takes a sparse gradient."""
    pir(f"{name} {name}_dense_param_sparse_grad {name}_sr", name, inplace=f"param {state} master_param")


_in_place("sgd", "")
_in_place("momentum", "velocity")
_in_place("merged_momentum", "velocity")
_in_place("lars_momentum", "velocity")
_in_place("sparse_momentum", "velocity")
_in_place("asgd", "d y")
_in_place("rprop", "prev learning_rate")
_in_place("adagrad", "moment")
_in_place("adadelta", "avg_squared_grad avg_squared_update")
_in_place("rmsprop", "moment mean_square mean_grad")
_in_place("adamax", "moment inf_norm")
_in_place("lamb", "moment1 moment2 beta1_pow beta2_pow")
_in_place("nadam", "momentum_decay_pow beta2_pow mu_product moment1 moment2")
_in_place("radam", "beta1_pow beta2_pow rho moment1 moment2")


def _knows_amsgrad(call: Call) -> None:
    if "amsgrad" not in call.op.attrs:
        raise Refusal("it has the operands of a preview of Paddle 3.0. Build the program again with a release")


_THREADS = "min_row_size_to_use_multithread"
_ADAM_STATE = "param moment1 moment2 moment2_max beta1_pow beta2_pow master_param"

desc(
    "adam adamw",
    "adam",
    ignore=_THREADS,
    beta1="Beta1Tensor beta1",
    beta2="Beta2Tensor beta2",
    epsilon="EpsilonTensor epsilon",
)
pir("adam adamw adam_dense_param_sparse_grad", "adam", inplace=_ADAM_STATE, ignore=_THREADS, adapt=_knows_amsgrad)
pir("merged_adam", inplace=_ADAM_STATE, adapt=_knows_amsgrad)
pir("ftrl_sr", "ftrl")
pir(
    "average_accumulates", inplace="in_sum_1 in_sum_2 in_sum_3 in_num_accumulates in_old_num_accumulates in_num_updates"
)

pir("clip_by_norm_sr", "clip_by_norm")
pir("update_loss_scaling", inplace="x prev_loss_scaling in_good_steps in_bad_steps")
pir("pow2_decay_with_linear_warmup", inplace="learning_rate step")
