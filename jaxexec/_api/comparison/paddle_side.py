"""Run a program with real Paddle, as `engines.Paddle` has asked in a folder. It needs Paddle, and not jaxexec."""

import json
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np


def read_desc(paddle: Any, path: Path, request: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The program without its feed and fetch ops and those after the last, and what to fetch for each name."""
    program = paddle.static.Program.parse_from_string(path.read_bytes())
    block = program.global_block()
    for index, op in reversed(list(enumerate(block.ops))):
        if op.type in ("feed", "fetch") or (request["last"] is not None and index > request["last"]):
            block._remove_op(index, sync=False)
    block._sync_with_cpp()
    return program, {name: name for name in request["names"]}


def read_pir(paddle: Any, path: Path, request: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    program, values = paddle.static.Program(), {}
    paddle.base.core.deserialize_pir_program(str(path), program)
    block = program.global_block()
    stated = json.loads(path.read_bytes())["program"]["regions"][0]["blocks"][0]["ops"]
    for index, (op, described) in reversed(list(enumerate(zip(block.ops, stated, strict=True)))):
        if op.name() == "pd_op.fetch":
            values[op.attrs()["name"]] = op.operand_source(0)
        if op.name() == "pd_op.fetch" or (request["last"] is not None and index > request["last"]):
            if op.name() != "pd_op.data":
                block.remove_op(op)
        elif isinstance(described["O"], list):
            values.update({f"%{result['%']}": value for result, value in zip(described["O"], op.results())})
    return program, {name: values[name] for name in request["names"] if name in values}


def main(folder: Path) -> None:
    import paddle

    paddle.enable_static()
    request, inputs = json.loads((folder / "request.json").read_text()), np.load(folder / "inputs.npz")
    place, scope, arrays = paddle.CPUPlace(), paddle.static.Scope(), []
    program, fetches = (read_pir if request["pir"] else read_desc)(paddle, folder / "program", request)

    def filled(tensor: Any, array: str, lod: list[list[int]]) -> Any:
        tensor.set(inputs[array], place)
        tensor.set_lod(lod)
        return tensor

    def packed(value: Any) -> Any:
        if not hasattr(value, "lod"):
            return [packed(item) for item in value]
        arrays.append(np.array(value))
        return {"array": f"arr_{len(arrays) - 1}", "lod": value.lod()}

    for name, stored in request["state"].items():
        filled(scope.var(name).get_tensor(), *stored)
    given = paddle.static.Scope()
    feed = {name: filled(given.var(name).get_tensor(), *stored) for name, stored in request["feed"].items()}
    executor = paddle.static.Executor(place)

    def run() -> Any:
        return executor.run(program, feed, list(fetches.values()), scope=scope, return_numpy=False)

    fetched = dict(zip(fetches, run()))
    results = [
        packed(fetched[name] if name in fetched else scope.find_var(name).get_tensor()) for name in request["names"]
    ]
    seconds = min(timeit.repeat(run, repeat=request["repeats"], number=1), default=0.0)
    np.savez(folder / "outputs.npz", *arrays)
    (folder / "reply.json").write_text(json.dumps({"results": results, "seconds": seconds}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
