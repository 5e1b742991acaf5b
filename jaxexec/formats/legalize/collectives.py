"""Rows for `translators/collectives.py` and `model_parallel.py`. XLA sets up its own communicators and streams."""

from jaxexec.formats.table import COPY, Call, Refusal, desc, pir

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

desc("c_embedding", weight="W", x="Ids")
for _row in (desc, pir):
    _row("c_split", ignore=_NO_EFFECT, adapt=_all_ranks)
    _row("c_concat c_softmax_with_cross_entropy", ignore=f"{_NO_EFFECT} rank", adapt=_all_ranks)
pir("c_softmax_with_cross_entropy_grad", ignore="rank", adapt=_all_ranks)

_WAITS = "c_sync_calc_stream c_sync_comm_stream c_wait_comm c_wait_compute c_identity sync_calc_stream sync_comm_stream"
_SET_UP = "c_comm_init c_comm_init_all c_comm_init_multitrainer comm_init_all"
_SET_UP += " c_gen_nccl_id c_gen_bkcl_id c_gen_xccl_id gen_nccl_id"
desc(_WAITS, COPY, outputs="Out", adapt=_pass_on)
pir(_WAITS, COPY, operands="x", adapt=_pass_on)
desc(_SET_UP, outputs="Out NCCLID", adapt=_nothing)
pir(_SET_UP, operands="x", adapt=_nothing)
