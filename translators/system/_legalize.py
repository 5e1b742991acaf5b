"""How each op of this family in a ProgramDesc or PIR file becomes a call of its rule."""

import itertools

from jaxexec._formats.source import Ref
from jaxexec._formats.table import COPY, Call, Refusal, Statement, desc, pir

_NO_EFFECT = "use_calc_stream use_model_parallel execution_stream event_to_record events_to_wait force_record_event"


def _all_ranks(call: Call) -> None:
    if ring := call.args.pop("ring_id", 0):
        raise Refusal(
            f"it uses ring {ring}, which may be a subgroup of the ranks. Only ring 0, of all ranks, is supported."
        )


def _pass_on(call: Call) -> None:
    call.args = {"x": call.args["x"]}


def _nothing(call: Call) -> None:
    call.rule = ""


def _both(types: str, rule: str, **fixed: int) -> None:
    for kind in types.split():
        desc(kind, rule, ignore=_NO_EFFECT, fixed=fixed, adapt=_all_ranks)
        pir(kind, rule, ignore=_NO_EFFECT, fixed=fixed, adapt=_all_ranks)


for _number, _kind in enumerate(("sum", "max", "min", "prod", "avg")):
    _both(f"c_allreduce_{_kind}", "all_reduce", reduce_type=_number)
    _both(f"c_reduce_{_kind}", "reduce", reduce_type=_number)
_both("all_reduce mp_allreduce_sum", "all_reduce")
_both("reduce", "reduce")
_both("broadcast c_broadcast", "broadcast")
_both("all_gather c_allgather", "all_gather")
_both("reduce_scatter c_reducescatter", "reduce_scatter")
_both("all_to_all alltoall", "all_to_all")
_both("barrier", "barrier")

_WAITS = "c_sync_calc_stream c_sync_comm_stream c_wait_comm c_wait_compute c_identity sync_calc_stream sync_comm_stream"
_SET_UP = "c_comm_init c_comm_init_all c_comm_init_multitrainer comm_init_all"
_SET_UP += " c_gen_nccl_id c_gen_bkcl_id c_gen_xccl_id gen_nccl_id"
desc(_WAITS, COPY, outputs="Out", adapt=_pass_on)
pir(_WAITS, COPY, operands="x", adapt=_pass_on)
desc(_SET_UP, outputs="Out NCCLID", adapt=_nothing)
pir(_SET_UP, operands="x", adapt=_nothing)


def _drop(call: Call) -> None:
    call.rule = ""


def _pass_on_each(call: Call) -> None:
    """Each variable of each output slot is the variable of `X` at the same position."""
    sources = tuple(Ref(str(name), optional=True) for name in call.op.inputs["X"])
    call.rule = ""
    call.after += [Statement(COPY, {"x": sources}, [names], call.op.origin) for names in call.op.outputs.values()]


def _coalesce(call: Call) -> None:
    if call.args.pop("size_of_dtype", -1) != -1:
        raise Refusal("it aligns its parts as if they had another dtype, which is not supported")
    if call.args.get("copy_data") and call.outputs[0] == next(iter(call.op.inputs.values())):
        call.outputs[0] = ()  # the parts keep their values, so weights among them still count as constant


def _print(call: Call) -> None:
    call.args |= {"variable": call.args["x"].name, "calls": itertools.count()}


desc("feed fetch", outputs="Out", adapt=_drop)
pir("fetch set_parameter shadow_output", COPY, operands="x")

# XLA places values, so these have nothing to do. `linking` follows the views that sharing makes.
desc("memcpy memcpy_d2h memcpy_h2d share_data", "assign", ignore="dst_place_type")
desc("depend", "assign", ignore="Dep")
desc("share_buffer", outputs="Out XOut", adapt=_pass_on_each)
desc("memcpy_d2h_multi_io", outputs="Out", adapt=_pass_on_each)
pir("memcpy memcpy_d2h memcpy_h2d share_data shadow_feed assign_array", "assign", ignore="dst_place_type")
pir("share_data_", "assign", inplace="-")  # despite its name, the result has a shape of its own
pir("assign_grad assign_out__grad", "assign")
pir("depend", "assign", operands="x dep", ignore="dep")

_UNUSED = "persist_output check_name concated_shapes concated_ranks"
desc("coalesce_tensor", ignore=_UNUSED, adapt=_coalesce, size_of_dtype="user_defined_size_of_dtype")
pir("coalesce_tensor", ignore=_UNUSED, adapt=_coalesce)

desc("check_numerics", ignore="stack_height_limit output_dir")
pir("check_numerics", ignore="stack_height_limit output_dir")
desc("print", x="In", adapt=_print)
pir("print", operands="x", adapt=_print)

# A `read` names its queue itself: see `linking`.
desc("create_py_reader create_double_buffer_reader", outputs="Out", adapt=_drop)
desc("read", ignore="Reader drop_last infer_out throw_eof_exp")


def _rounding(call: Call) -> None:
    call.args["chops"] = call.release < (3, 0)


def _kinds(call: Call) -> None:
    _rounding(call)
    call.args["kinds"] = tuple(int(call.declared[str(name)].type.kind) for name in call.outputs[0])


_IN_FILES = {"save_to_memory": False, "model_from_memory": False}

desc("save save_combine", "save_combine", ignore="kLookupTablePath Y", neutral=_IN_FILES, adapt=_rounding)
desc("load load_combine", neutral=_IN_FILES, adapt=_kinds)
pir("save_combine", neutral=_IN_FILES)
pir("load_combine", neutral=_IN_FILES, adapt=_kinds)

desc("c_embedding", weight="W", x="Ids")
for _row in (desc, pir):
    _row("c_split", ignore=_NO_EFFECT, adapt=_all_ranks)
    _row("c_concat c_softmax_with_cross_entropy", ignore=f"{_NO_EFFECT} rank", adapt=_all_ranks)
pir("c_softmax_with_cross_entropy_grad", ignore="rank", adapt=_all_ranks)
