"""Does loading take time in proportion to the program? Times chains of 2,000 and 20,000 ops, in both formats.

python benchmarks/loading.py
"""

import io
import json
import time

import numpy as np

import jaxexec
from jaxexec._formats.schema import ProgramDesc
from jaxexec._formats.ssa import to_graph
from jaxexec._formats.tensors import write_value
from jaxexec._passes.dce import eliminate_dead_code, require_rules

SIZES, WIDTH, REPEATS = (2_000, 20_000), 16, 3


def desc_chain(layers):
    """Each layer adds a weight of its own and takes a tanh."""
    program = ProgramDesc()
    block = program.blocks.add(idx=0, parent_idx=-1)

    def variable(name, persistable=False):
        tensor = {"tensor": {"data_type": jaxexec.VarType.FP32, "dims": [WIDTH]}}
        block.vars.add(name=name, persistable=persistable, type={"type": 7, "lod_tensor": tensor})
        return name

    def op(kind, out, **inputs):
        slots = [{"parameter": slot, "arguments": [name]} for slot, name in inputs.items()]
        block.ops.add(type=kind, inputs=slots, outputs=[{"parameter": "Out", "arguments": [out]}])
        return out

    last = op("feed", variable("x"), X="feed")
    for layer in range(layers):
        total = op("elementwise_add", variable(f"sum{layer}"), X=last, Y=variable(f"w{layer}", persistable=True))
        last = op("tanh", variable(f"out{layer}"), X=total)
    op("fetch", "fetch", X=last)
    return program.SerializeToString()


def pir_chain(layers):
    ops, described = [], {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, [WIDTH], "NCHW", [], 0]}

    def op(kind, *operands, **attrs):
        listed = [
            {"N": name, "AT": {"#": "0.a_str" if name == "name" else "0.a_i32", "D": attrs[name]}} for name in attrs
        ]
        result = {"%": len(ops) + 1, "TT": described}
        ops.append({"#": f"1.{kind}", "A": listed, "I": [{"%": number} for number in operands], "O": [result]})
        return len(ops)

    last = op("data", name="x")
    for layer in range(layers):
        ops.append({"#": "p", "A": [0, 1, 1, f"w{layer}"], "O": {"%": len(ops) + 1, "TT": described}})
        last = op("tanh", op("add", last, len(ops)))
    op("fetch", last, name="out", col=0)
    program = {"regions": [{"blocks": [{"args": [], "ops": ops}]}]}
    return json.dumps({"base_code": {"magic": "pir", "version": 4}, "program": program}).encode()


def seconds(chain, ops):
    """CPU time to load, and then to bind every op to its rule as the first call does."""
    program, weights = chain(ops // 2), io.BytesIO()
    for _ in range(ops // 2):
        write_value(weights, np.zeros(WIDTH, np.float32))
    times = []
    for _ in range(REPEATS):
        start = time.process_time()
        source = jaxexec.load(program, weights.getvalue()).program._source
        loaded = time.process_time()
        require_rules(eliminate_dead_code(to_graph(source, source.feeds, source.fetches).region))
        times.append((loaded - start, time.process_time() - loaded))
    return np.min(times, axis=0)


if __name__ == "__main__":
    for form, chain in (("ProgramDesc", desc_chain), ("PIR", pir_chain)):
        for step, small, large in zip(("load", "bind"), *(seconds(chain, ops) for ops in SIZES)):
            times = "   ".join(f"{ops:,} ops {taken:.3f} s" for ops, taken in zip(SIZES, (small, large)))
            print(f"{form:12} {step}  {times}   {large / small:.1f}x")
