"""What the kernels' records promise, on the instructions that the rows of `KERNELS` give."""

import functools
import os
import re
from dataclasses import replace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from calls import draws
from dense_cases import DENSE_KERNELS
from gradient_cases import GRADIENT_KERNELS
from image_cases import IMAGE_KERNELS
from image_gradient_cases import IMAGE_GRADIENT_KERNELS, NARROW_GRADIENT_ROWS
from mobile_cases import MOBILE_KERNELS
from native_cases import KERNELS, NARROW_ROWS
from native_fixtures import instruction_sets, kernels  # noqa: F401
from recipe_cases import RECIPE_KERNELS
from sequence_cases import SEQUENCE_KERNELS
from test_lowerings import feed, natively

from jaxexec._backends.cpu_native import program, tracer
from jaxexec._backends.cpu_native.encoding import refusal
from jaxexec._backends.cpu_native.instructions import Instruction, Step
from jaxexec._backends.cpu_native.lazy import Lazy, record
from jaxexec._core import context
from jaxexec._core.evaluate import apply
from jaxexec.errors import OpError

TRIES = 400 if "NATIVE_RUNNER" in os.environ else 20  # XLA would compile each
SIZES = {"n": 2, "h": 13, "w": 17, "r": 8, "l": 8}

KERNELS = KERNELS | GRADIENT_KERNELS | IMAGE_KERNELS | MOBILE_KERNELS | SEQUENCE_KERNELS
KERNELS |= IMAGE_GRADIENT_KERNELS | RECIPE_KERNELS
KERNELS |= DENSE_KERNELS
NARROW_ROWS = NARROW_ROWS | NARROW_GRADIENT_ROWS
ALL = [*KERNELS, *NARROW_ROWS]


@pytest.fixture(autouse=True)
def _with_64_bits(every_rewrite):
    with jax.enable_x64(True):
        yield


def with_kernel(kernel, library, instruction_sets):
    """Chooses in turn each instruction set that can run the kernel."""
    for isa in instruction_sets():
        type = NARROW_ROWS[kernel][2] if kernel in NARROW_ROWS else None
        library.dots = [dot for dot in library.dots if dot.type == type]
        if library.dots or not type:
            yield isa


def instruction_of(kernel):
    """The row is run at once and not traced, so the instruction's inputs hold values."""
    random = np.random.RandomState(0)
    call, precision, _ = NARROW_ROWS.get(kernel) or (KERNELS[kernel], "float32", None)
    is_packed = kernel in (*NARROW_ROWS, "fold")
    together = natively(draws(call, random)[:1], rewritten=is_packed, precision=precision)
    region, inputs = together.segment.region, together.inputs(list(feed(SIZES, random))).dynamic
    setting = context.RuleContext(key=np.int32([1, 2]))
    with mock.patch.object(program, "encode", wraps=program.encode) as encode, context.entering(setting):
        tracer.trace(region, dict(zip(region.params, jax.device_put(inputs))), None, apply)
    made = [instruction for call in encode.call_args_list for instruction in call.args[0].instructions]
    if kernel in ("winograd", "winograd_whole"):  # which the planner chooses
        return next(one for one in made if one.kernel == "conv" and one.x.size > 1)
    named = "filter_grad" if kernel == "winograd_filter_grad" else kernel
    return next(one for one in made if one.kernel == named)


def again(instruction):
    """The results of an instruction like it, without its steps."""
    outs = [Lazy.dense(out.shape, dtype=out.dtype) for out in instruction.outs]
    record(replace(instruction, outs=tuple(outs), steps=()))
    return outs


def computed(*tensors):
    dense = [Lazy.dense(tensor.shape, dtype=tensor.dtype) for tensor in tensors]
    for tensor, out in zip(tensors, dense):
        tensor.write_to(out)
    program.compute({out.buffer: out.shape for out in dense}, keep_alive=False)
    return [np.asarray(out.buffer.array) for out in dense]


def every_step(library, shape):
    """With operands that are constants, rows, columns, or as large as the result."""
    random = np.random.RandomState(0)
    forms = (shape[-1:], (*shape[:-1], 1), shape)
    operands = [
        [Lazy.of(random.uniform(0.5, 2, form).astype("float32")).broadcast_to(shape) for _ in "yz"] for form in forms
    ]
    for kind, (_, count) in library.steps.items():
        for given in [()] * (count < 2) + operands * (count > 0):
            yield Step(kind, tuple(given[:count]), (0.25, 1.5, 3.0))


def test_every_kernel_has_a_row(kernels):
    assert set(ALL) == kernels.kernels.keys()


@pytest.mark.sweep
@pytest.mark.parametrize("kernel", ALL)
def test_every_step_may_follow_every_kernel(kernel, kernels, instruction_sets):
    """Fused or not, the step gives the bits that it gives in an instruction of its own."""
    for isa in with_kernel(kernel, kernels, instruction_sets):
        instruction = instruction_of(kernel)
        for number, alone in enumerate(again(instruction)):
            steps = list(every_step(kernels, alone.shape)) if alone.dtype == np.float32 else []
            followed = [again(instruction)[number].then(step) for step in steps]
            assert len({one.buffer.writers[0].kernel for one in followed}) <= 1, "it fuses only some steps"
            got, want = (
                computed(alone.shared(), *followed)[1:],
                computed(alone, *(alone.then(one) for one in steps))[1:],
            )
            for step, *pair in zip(steps, got, want):
                np.testing.assert_array_equal(*pair, err_msg=f"{step.kind} on {isa}")


@pytest.mark.parametrize("kernel", ALL)
def test_the_row_runs_its_kernel(kernel, kernels, instruction_sets):
    next(with_kernel(kernel, kernels, instruction_sets))
    instruction = instruction_of(kernel)
    with kernels.profiling() as timings:
        computed(*again(instruction))
    assert kernel in {timing.kernel for timing in timings}


@pytest.mark.sweep
@pytest.mark.parametrize("kernel", ALL)
def test_a_damaged_instruction_is_refused_or_stays_inside_its_buffers(kernel, draw, kernels, instruction_sets):
    """Only `.ci/native sanitized` sees every stray access. Here a wild one would end the process."""
    next(with_kernel(kernel, kernels, instruction_sets))
    with mock.patch.object(kernels, "call", wraps=kernels.call) as call:
        instruction = instruction_of(kernel)
        computed(*again(instruction))
    words, *rest = call.call_args.args
    random, outcomes = np.random.RandomState(draw), set()
    small = 2 + np.flatnonzero(words[2:] < 2**16)  # not the digest, nor a float
    for number in range(TRIES):
        damaged = words.copy()
        damaged[0] += 1 + number  # the digest, by which plans are kept
        damaged[random.choice(small)] += random.choice([-1, 1, 1, 2, 7, 1000, 2**50])
        try:
            jax.block_until_ready(kernels.call(damaged, *rest))
            outcomes.add("ran")
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            outcomes.add("refused" if re.search("invalid native program|Out of memory", str(error)) else error)
    assert outcomes == {"ran", "refused"}


@pytest.mark.parametrize("dtype", ["bfloat16", "int8", "uint8", "int32", "int64", "bool"])
def test_every_type_passes_through_strips_and_temporaries(dtype, instruction_sets):
    x = np.random.RandomState(0).randint(0, 2 if dtype == "bool" else 100, (1, 700, 40, 37)).astype(dtype)
    for _ in instruction_sets():
        turned = Lazy.of(jnp.asarray(x)).swapaxes(2, 3).laid_out().shared()
        cut = turned[:, :, 1::2, 3:].laid_out().shared()
        (got,) = computed(cut.transpose(0, 3, 2, 1))
        np.testing.assert_array_equal(got, x.swapaxes(2, 3)[:, :, 1::2, 3:].transpose(0, 3, 2, 1), strict=True)


def test_a_type_that_a_kernel_does_not_declare_is_refused(kernels):
    whole, real = (Lazy.dense((1, 1, 2, 8), dtype=np.dtype(name)) for name in ("int32", "float32"))
    other = functools.partial(Lazy.dense, (1, 1, 2, 8))
    assert not refusal(Instruction("softmax", (other(),), (real,)))
    assert "type" in refusal(Instruction("softmax", (other(),), (whole,)))
    assert "unlike" in refusal(Instruction("map", (other(),), (whole,)))
    assert "no steps" in refusal(Instruction("map", (other(dtype=whole.dtype),), (whole,), steps=(Step("abs"),)))


def test_a_result_that_is_broadcast_is_refused(kernels):
    """The kernel would write a whole row where the buffer has one element."""
    assert "broadcast" in refusal(
        Instruction("map", (Lazy.dense((1, 1)).broadcast_to((1, 99)),), (Lazy.dense((1, 99)),))
    )


def test_a_kernel_runs_in_place_only_if_it_says_so_and_the_views_coincide(kernels):
    x = jnp.arange(64, dtype="float32").reshape(1, 1, 8, 8)
    own = Lazy.of(x).to_update()
    assert "reads the buffer" in refusal(Instruction("map", (own,), (own.swapaxes(2, 3),)))
    assert "reads the buffer" in refusal(Instruction("pool", (own,), (own,)))
    record(Instruction("map", (own,), (own,), steps=(Step("square"),)))
    record(Instruction("map", (own,), (own,), steps=(Step("add", (Lazy.of(x),)),)))
    (got,) = computed(own.then(Step("multiply", (), (2,))))
    np.testing.assert_array_equal(got, 2 * (np.arange(64) ** 2 + np.arange(64)).reshape(x.shape))
    np.testing.assert_array_equal(x.ravel(), np.arange(64))


def test_a_result_in_place_takes_over_xlas_buffer():
    def update(x, row):
        out = Lazy.of(x).to_update()
        Lazy.of(row).write_to(out[2,])
        program.compute({out.buffer: out.shape}, keep_alive=False)
        return out.buffer.array

    x, row = jnp.zeros((64, 64), "float32"), np.ones(64, "float32")
    address, out = x.unsafe_buffer_pointer(), jax.jit(update, donate_argnums=0)(x, row)
    assert out.unsafe_buffer_pointer() == address
    np.testing.assert_array_equal(out.sum(1), 64 * (np.arange(64) == 2))


@pytest.mark.parametrize("offsets", [[0, 5, 3], [1, 4, 8], [0, 4, 9]])
def test_a_failed_check_is_raised_as_the_ops_error(offsets, kernels):
    instruction = instruction_of("recurrent")
    failing = replace(
        instruction, inputs=(*instruction.inputs[:2], Lazy.of(np.int32(offsets)), *instruction.inputs[3:])
    )
    with pytest.raises(OpError, match="offsets of its sequences do not fit"):
        computed(*again(failing))
    assert np.isfinite(computed(*again(instruction))[0]).all()


def test_a_result_that_nothing_reads_still_has_its_room(kernels):
    x = np.random.RandomState(0).normal(3, 2, (4, 30, 50, 70)).astype("float32")
    doubled = Lazy.of(x).then(Step("multiply", (), (2,)))
    _, variance = Lazy.all_computed_by("moments", [(4, 30, 50, 1)] * 2, doubled)
    np.testing.assert_allclose(computed(variance)[0], (2 * x).var(3, keepdims=True), rtol=1e-5)
