"""Ops that only name, pass on, read or show values."""

import itertools

from jaxexec.formats.source import Ref
from jaxexec.formats.table import COPY, Call, Refusal, Statement, desc, pir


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

# XLA places values, and no value changes once it is written, so these have nothing to do.
desc("memcpy memcpy_d2h memcpy_h2d share_data", "assign", ignore="dst_place_type")
desc("depend", "assign", ignore="Dep")
desc("share_buffer", outputs="Out XOut", adapt=_pass_on_each)
desc("memcpy_d2h_multi_io", outputs="Out", adapt=_pass_on_each)
pir("memcpy memcpy_d2h memcpy_h2d share_data shadow_feed assign_array", "assign", ignore="dst_place_type")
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
