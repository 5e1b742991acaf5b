"""Record rows of the op table with real Paddle: 2.6 writes the ProgramDesc side, and 3.x the PIR side.

python tests/record.py FAMILY [ROW...]
"""

import sys
import tempfile
import traceback
from pathlib import Path

import digests
import numpy as np
import table  # before Paddle 2.6, whose own zlib would otherwise replace Python's
from table import Record, Sequences

# isort: split
import paddle
from paddle.base.proto import framework_pb2

FORMAT = "desc" if paddle.__version__.startswith("2.") else "pir"
PLACE = paddle.CPUPlace()


def serialize(program, outputs):
    """The program's bytes without Python's call stacks, and the names of its outputs."""
    if FORMAT == "desc":
        message = framework_pb2.ProgramDesc.FromString(program.desc.serialize_to_string())
        for attr in (attr for block in message.blocks for op in block.ops for attr in op.attrs):
            if attr.name == "op_callstack":
                del attr.strings[:]
        return message.SerializeToString(), [output.name for output in outputs]
    names = [f"out{column}" for column in range(len(outputs))]
    with paddle.static.program_guard(program), tempfile.TemporaryDirectory() as folder:
        for column, output in enumerate(outputs):
            paddle._pir_ops.fetch(output, names[column], column)
        paddle.base.core.serialize_pir_program(program, f"{folder}/program.json")
        data = Path(folder, "program.json").read_bytes()
    block = program.global_block()
    for op in block.ops[len(block.ops) - len(outputs) :]:
        block.remove_op(op)
    return data, names


def build(row, function):
    main, startup, feed = paddle.static.Program(), paddle.static.Program(), {}

    def declare(name, value):
        feed[name] = value
        if isinstance(value, Sequences):
            return paddle.static.data(name, [-1, *value.data.shape[1:]], value.data.dtype.name, len(value.lengths))
        return paddle.static.data(name, value.shape, value.dtype.name)

    def is_inexact(variable):
        return any(word in str(variable.dtype).lower() for word in ("float", "fp", "complex"))

    with paddle.static.program_guard(main, startup), paddle.utils.unique_name.guard():
        inputs = [declare(f"x{number}", value) for number, value in enumerate(row.inputs)]
        varied = [x for x in inputs if is_inexact(x)] if row.grad is True else [inputs[n] for n in row.grad or ()]
        for variable in varied:
            variable.stop_gradient = False
        outputs = [output for output in paddle.utils.flatten(function(paddle, *inputs)) if output is not None]
        if varied:
            # The gradient of the sum of sines weighs each element differently.
            targets = [out for out in outputs if is_inexact(out) and not out.stop_gradient][:1] or outputs[:1]
            real = (
                paddle.real(targets[0]) + 2 * paddle.imag(targets[0])
                if "complex" in str(targets[0].dtype).lower()
                else targets[0]
            )
            grads = paddle.static.gradients([paddle.sin(real)], varied)
            outputs += [grad for grad in grads if grad is not None]
    return main, startup, feed, outputs


def plain(tensor):
    lengths = [np.diff(level).tolist() for level in tensor.lod()]
    return Sequences(np.array(tensor), lengths) if lengths else np.array(tensor)


def run(row, main, startup, feed, outputs):
    scope, executor = paddle.static.Scope(), paddle.static.Executor(PLACE)

    def persistables():
        found = {
            var.name: scope.find_var(var.name)
            for var in main.list_vars()
            if var.persistable and var.name not in ("feed", "fetch")
        }
        tensors = {name: var.get_tensor() for name, var in found.items() if var is not None}
        return {name: np.array(tensor) for name, tensor in tensors.items() if tensor._is_initialized()}

    executor.run(startup, scope=scope)
    state = persistables()
    for _ in range(row.steps):
        given = {
            name: paddle.base.create_lod_tensor(value.data, value.lengths, PLACE)
            if isinstance(value, Sequences)
            else value.copy()
            for name, value in feed.items()
        }
        results = executor.run(main, feed=given, fetch_list=outputs, scope=scope, return_numpy=False)
    return (
        [plain(result) for result in results],
        state,
        {name: value for name, value in persistables().items() if name in state},
    )


def record(row):
    paddle.seed(1)
    main, startup, feed, outputs = build(row, row.build)
    program, fetch = serialize(main, outputs)
    expected, state, final = run(row, *build(row, row.oracle)) if row.oracle else run(row, main, startup, feed, outputs)
    return Record(program, feed, fetch, expected, state, final)


def main(family, *names):
    paddle.enable_static()
    rows = {name: row for name, row in table.rows_of(family).items() if FORMAT in row.formats}
    path, failed = table.path_of(family, FORMAT), 0
    records = {name: found for name, found in table.load(path).items() if name in rows}
    stored = digests.load(family, FORMAT)
    for name in [name for name in rows if name in names or not names]:
        try:
            records[name] = record(rows[name])
            stored[name] = digests.of(rows[name])
        except Exception:
            failed += 1
            records.pop(name, None)
            print(f"{FORMAT} {family}/{name}: {' '.join(traceback.format_exc(limit=0).split())[-400:]}")
    if records:
        table.save(path, records)
        digests.save(family, FORMAT, {name: stored[name] for name in records if name in stored})
    print(f"{FORMAT} {family}: {len(records)} of {len(rows)} rows recorded")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
