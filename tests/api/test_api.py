"""The public surface is a promise. It may grow, with the manual; nothing in it may go or change its meaning."""

import inspect
import re
from pathlib import Path

import pytest
from programs import Builder
from table import floats

import jaxexec
from jaxexec import rules

HOOKS = {"register_input_hook": "hook ops", "register_output_hook": "hook ops"}
CACHE = {"cache_info": "", "shrink_memory": "", "clear_cache": "", "close": ""}
PLACE = {"": "index", "device": None, "memory_stats": ""}
ERRORS = ["FeedError", "FileError", "KindError", "OpError", "PlaceError", "ProgramError", "UnsupportedOpError"]
# Each name's parameters in order; for a class, its constructor's under "" and its members'. None is not a function.
SURFACE = {
    "CPUPlace": PLACE,
    "CUDAPlace": PLACE,
    "EOFException": None,
    "Error": None,
    "Executor": {
        "": "place mode precision check_nan_inf compiler_options allow_files native compile threads",
        "attach_reader": "name batches capacity",
        "place": None,
        "prepare": "program feed fetch_list scope target",
        "run": "program feed fetch_list feed_var_name fetch_var_name scope return_numpy use_program_cache use_prune "
        "block use_local_scope",
        **HOOKS,
        **CACHE,
    },
    **dict.fromkeys(ERRORS),
    "Plan": None,
    "Tensor": None,
    "Model": {
        "export": "shapes platforms",
        "profile": "feed runs",
        "plan": "feed target",
        "on_device": "args kwargs",
        "save": "path params",
        "to_jax": "outputs",
        "trainable": None,
        "warmup": "shapes",
        **HOOKS,
        **CACHE,
    },
    "Program": {"list_vars": "", "parse_from_string": "binary_str", "serialize_to_string": "", "var": "name"},
    "Scope": {"": "", "erase": "names", "find_var": "name", "local_var_names": "", "new_scope": "", "var": "name"},
    "TPUPlace": PLACE,
    "VarType": None,
    "compare": "model feed fetch_list scope against tolerance",
    "create_lod_tensor": "data recursive_seq_lens place",
    "global_scope": "",
    "inference": None,
    "load": "path weights input_spec outputs params place options",
    "load_checkpoint": "path",
    "load_inference_model": "path_prefix executor model_filename params_filename",
    "load_persistables": "executor dirname main_program filename",
    "places": "",
    "rule": "name static outputs shape_only light elementwise host opaque effect random lod "
    "grad padding layout autocast integers exact_rank merging jumps ties identity statistics collective",
    "save_checkpoint": "params path protocol",
    "save_inference_model": "path_prefix feed_vars fetch_vars executor program clip_extra",
    "save_persistables": "executor dirname main_program filename",
    "scope_guard": "scope",
    "seed": "seed",
    "testing": None,
    "training": None,
}
RULES = (
    "GIVEN AlongAxis Array Body ChannelsLast DType Formula Inequality NeedsHost OpError PaddingContext Pads Ragged "
    "Rearranges Scalar SelectedRows TensorArray Unpaddable Vjp check dense gradient is_traced namespace platform "
    "random_key rule tracing"
)
DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "api.md").read_text("utf8")


def test_the_names():
    assert sorted(jaxexec.__all__) == sorted(SURFACE)


@pytest.mark.parametrize("name", SURFACE)
def test_each_has_its_parameters_a_docstring_and_a_place_in_the_manual(name):
    public, promised = getattr(jaxexec, name), SURFACE[name]
    members = promised if isinstance(promised, dict) else {"": promised}
    if isinstance(promised, dict):
        found = inspect.getmembers(public, lambda member: callable(member) or hasattr(member, "__get__"))
        assert {member for member, _ in found if not member.startswith("_")} == members.keys() - {""}
    for member, parameters in members.items():
        item = getattr(public, member) if member else public
        assert inspect.getdoc(item) and re.search(rf"[`.]{member or name}\b", MANUAL), member
        if parameters is not None:
            assert [word for word in inspect.signature(item).parameters if word != "self"] == parameters.split()


def test_the_names_that_a_rule_imports():
    assert sorted(rules.__all__) == sorted(RULES.split())
    guide = (DOCS / "adding-an-op.md").read_text("utf8")
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", guide, re.DOTALL))
    assert not [name for name in rules.__all__ if not (hasattr(rules, name) and re.search(rf"\b{name}\b", code))]


def test_the_version():
    assert re.fullmatch(r"\d+\.\d+\.\d+", jaxexec.__version__)


def test_the_exported_classes_are_those_that_a_run_gives_and_raises():
    b = Builder()
    out = b.op("relu", {"X": b.input("x", (2,))})
    unknown = b.op("no_such_op", {"X": out})
    assert isinstance(b.model(out).plan({"x": floats(2)}), jaxexec.Plan)
    assert isinstance(jaxexec.Scope().var("x").get_tensor(), jaxexec.Tensor)
    assert all(issubclass(getattr(jaxexec, name), jaxexec.Error) for name in ERRORS)
    with pytest.raises(jaxexec.FeedError):
        b.runner(out)()
    with pytest.raises(jaxexec.UnsupportedOpError):
        b.runner(unknown)(x=floats(2))
