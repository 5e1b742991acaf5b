import numpy as np
from table import Row, floats, ints, raw

X = floats(4, 3)
REPEATED, UNSORTED = np.array([3, 1, 3, 0]), np.array([4, 0, 5, 1, 3])


def trained(make):
    def build(p, x):
        layer = p.nn.Linear(3, 2)
        loss = p.sin(layer(x)).sum()
        make(p.optimizer, p).minimize(loss)
        return loss

    return build


def steps(make, count=3, **options):
    return Row(trained(make), X, steps=count, **options)


def sparse(make, ids):
    def build(p, ids):
        loss = p.sin(p.nn.Embedding(6, 2, sparse=True)(ids) + 1).sum()
        make(p.optimizer, p).minimize(loss)
        return loss

    return Row(build, ids, steps=3, formats="desc")


def step(op_type, slots, outputs, *inputs, **attrs):
    """One ProgramDesc op whose operands are fed."""
    return Row(lambda p, *xs: raw(p, op_type, dict(zip(slots.split(), xs)), outputs, **attrs), *inputs, formats="desc")


def lars(_, p):
    return p.incubate.optimizer.LarsMomentumOptimizer(0.5, 0.9, lars_coeff=0.1, lars_weight_decay=0.05)


def merged_rows(p, table, ids):
    table.stop_gradient = False
    (grad,) = p.static.gradients(p.nn.functional.embedding(ids, table, sparse=True).sin(), table)
    merged = p.nn.clip.merge_selected_rows(grad)
    return [p.nn.clip.get_tensor_from_selected_rows(rows) for rows in (grad, merged)]


def loss_scaling(p, good, bad):
    """The first step finds an infinity, and the later ones do not."""
    scale, step = (p.static.create_global_var([1], value, "float32", persistable=True) for value in (8.0, -1.0))
    counts = [p.static.create_global_var([1], 0, "int32", persistable=True) for _ in range(2)]
    p.increment(step)
    grads, found = p.static.amp.amp_nn.check_finite_and_unscale([good * 1, bad / step], scale)
    return p.static.amp.amp_nn.update_loss_scaling(grads, found, scale, *counts, 2, 1, 3.0, 0.25), found


def averaged(p, x):
    names = ["sum_1", "sum_2", "sum_3", "num_accumulates", "old_num_accumulates", "num_updates"]
    kinds = [(x.shape, "float32")] * 3 + [([1], "int64")] * 3
    state = {
        n: p.static.create_global_var(shape, 0, dtype, persistable=True) for n, (shape, dtype) in zip(names, kinds)
    }
    inputs, outputs = ({f"{side}_{name}": var for name, var in state.items()} for side in ("in", "out"))
    window = {"average_window": 0.6, "min_average_window": 2, "max_average_window": 3}
    return raw(p, "average_accumulates", {"param": x, **inputs}, outputs, **window)


P, G, POSITIVE, RATE = floats(3, 2), floats(3, 2, seed=1), floats(3, 2, low=0.1), np.float32([0.1])
ADAM = "Param Grad LearningRate Moment1 Moment2 Beta1Pow Beta2Pow"
ADAM_OUT = "ParamOut Moment1Out Moment2Out Beta1PowOut Beta2PowOut"
ADAM_IN = (P, G, RATE, floats(3, 2, seed=2), POSITIVE, np.float32([0.7]), np.float32([0.8]))


def pow2_decay(p, x):
    """The rates of six steps, which pass through the warm-up, the decay and the end."""
    rate, step = (p.static.create_global_var([1], 0, dtype, persistable=True) for dtype in ("float32", "int64"))
    slots = {"LearningRate": rate, "Step": step}, {"LearningRateOut": rate, "StepOut": step}
    schedule = {"warmup_steps": 2, "total_steps": 5, "base_lr": 0.5, "end_lr": 0.1}
    return [raw(p, "pow2_decay_with_linear_warmup", *slots, **schedule)[0] * x for _ in range(6)]


ROWS = {
    "pow2_decay": Row(pow2_decay, RATE, formats="desc"),
    "sgd": steps(lambda o, p: o.SGD(0.1, grad_clip=p.nn.ClipGradByNorm(1.0))),
    "momentum": steps(lambda o, p: o.Momentum(0.1, use_nesterov=True, weight_decay=0.2, rescale_grad=0.5)),
    "merged_momentum": steps(
        lambda o, p: o.Momentum(
            0.1, weight_decay=0.2, parameters=p.static.default_main_program().all_parameters(), use_multi_tensor=True
        ),
        formats="desc",
    ),
    "lars": steps(lars, formats="desc"),
    "adam": steps(lambda o, p: o.Adam(0.1, epsilon=1e-3)),
    "amsgrad": steps(lambda o, p: o.Adam(0.5, beta2=0.5, amsgrad=True), 5, formats="pir"),
    "merged_adam": steps(
        lambda o, p: o.Adam(0.1, parameters=p.static.default_main_program().all_parameters(), use_multi_tensor=True),
        formats="desc",
    ),
    "adamw": steps(lambda o, p: o.AdamW(0.1, weight_decay=0.3)),
    "adamax": steps(lambda o, p: o.Adamax(0.1, epsilon=1e-3)),
    "lamb": steps(lambda o, p: o.Lamb(0.1, 0.2)),
    "adagrad": steps(lambda o, p: o.Adagrad(0.1, 0.01)),
    "adadelta": steps(lambda o, p: o.Adadelta(0.5, 1e-3)),
    "rmsprop": steps(lambda o, p: o.RMSProp(0.1, momentum=0.5, centered=True)),
    "nadam": steps(lambda o, p: o.NAdam(0.1), formats="pir"),
    "radam": steps(lambda o, p: o.RAdam(0.1, beta2=0.9), 8, formats="pir"),
    "asgd": steps(lambda o, p: o.ASGD(0.1, batch_num=2), formats="pir"),
    "rprop": steps(lambda o, p: o.Rprop(0.4), 5, formats="pir"),
    "sparse_sgd": sparse(lambda o, p: o.SGD(0.1, grad_clip=p.nn.ClipGradByNorm(0.5)), REPEATED),
    "sparse_global_clip": sparse(lambda o, p: o.SGD(0.1, grad_clip=p.nn.ClipGradByGlobalNorm(0.5)), REPEATED),
    "sparse_unsorted": sparse(lambda o, p: o.Momentum(0.1), UNSORTED),
    "sparse_rmsprop": sparse(lambda o, p: o.RMSProp(0.1), REPEATED),
    "sparse_adam": sparse(lambda o, p: o.Adam(0.1, epsilon=0.01), REPEATED),
    "sparse_lazy_adam": sparse(lambda o, p: o.Adam(0.1, lazy_mode=True), REPEATED),
    "sparse_adagrad": sparse(lambda o, p: o.Adagrad(0.1), REPEATED),
    "sparse_lamb": sparse(lambda o, p: o.Lamb(0.1), UNSORTED),
    "merged_rows": Row(merged_rows, floats(4, 2), REPEATED, formats="desc"),
    "skipped_adam": step("adam", f"{ADAM} SkipUpdate", ADAM_OUT, *ADAM_IN, np.array([True])),
    "adam_with_tensors": step("adam", f"{ADAM} Beta1Tensor EpsilonTensor", ADAM_OUT, *ADAM_IN, RATE * 6, RATE),
    "decayed_adagrad": step(
        "decayed_adagrad", "Param Grad Moment LearningRate", "ParamOut MomentOut", P, G, POSITIVE, RATE
    ),
    "proximal_gd": step("proximal_gd", "Param Grad LearningRate", "ParamOut", P, G, RATE, l1=4.0, l2=0.2),
    "ftrl": step(
        "ftrl",
        "Param SquaredAccumulator LinearAccumulator Grad LearningRate",
        "ParamOut SquaredAccumOut LinearAccumOut",
        *(P, POSITIVE, floats(3, 2, seed=2), G, RATE),
        l1=1.0,
        l2=0.2,
        lr_power=-0.3,
    ),
    "sparse_momentum": step(
        "sparse_momentum",
        "Param Grad Velocity Index LearningRate",
        "ParamOut VelocityOut",
        *(P, floats(3, 3), G, ints(3, high=2), RATE),
        axis=1,
        mu=0.9,
        rescale_grad=0.5,
    ),
    "average_accumulates": Row(averaged, P, steps=7, formats="desc"),
    "loss_scaling": Row(loss_scaling, P, G, steps=4, formats="desc"),
}
