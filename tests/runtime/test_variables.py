"""The kinds of variable that a scope holds."""

import numpy as np
import pytest
from replay import Replay

import jaxexec
from jaxexec import VarType
from jaxexec._core.registry import rules

COVERS = ["get_places", "create_array_like"]
ACCESSORS = {
    "get_selected_rows": VarType.SELECTED_ROWS,
    "get_lod_tensor_array": VarType.DENSE_TENSOR_ARRAY,
    "get_lod_rank_table": VarType.LOD_RANK_TABLE,
    "get_string_tensor": VarType.STRINGS,
    "get_map_tensor": VarType.VOCAB,
}


@pytest.fixture
def variable():
    return jaxexec.Scope().var("v")


def test_scopes_nest():
    outer = jaxexec.Scope()
    inner, shared = outer.new_scope(), outer.var("a")
    inner.var("b")
    assert (inner.find_var("a"), outer.find_var("b")) == (shared, None)
    assert inner.var("a") is not shared


@pytest.mark.parametrize(("accessor", "kind"), ACCESSORS.items())
def test_the_wrong_kind_names_both(variable, accessor, kind):
    getattr(variable, accessor)()
    with pytest.raises(jaxexec.Error, match=f"'v' holds a {kind.name}, but is used as a DENSE_TENSOR"):
        variable.get_tensor()


def test_a_run_refuses_the_wrong_kind(mode):
    replay = Replay("tensor_arrays", "cell_loop_forward", "desc", mode)
    replay.scope.erase([name := next(iter(replay.record.state))])
    replay.scope.var(name).set_vocab({})
    with pytest.raises(jaxexec.Error, match="holds a VOCAB, but is used as a DENSE_TENSOR"):
        replay.run()


def test_selected_rows(variable):
    rows = variable.get_selected_rows()
    rows.set_rows([0, 4])
    rows.get_tensor().set(np.eye(2))
    rows.set_height(7)
    again = variable.get_selected_rows()
    assert (again.rows(), again.height(), np.array(again.get_tensor()).tolist()) == ([0, 4], 7, [[1, 0], [0, 1]])


def test_tensor_array(variable):
    array = variable.get_lod_tensor_array()
    array.append(np.zeros(1))
    array.append(jaxexec.create_lod_tensor(np.ones(3), [[1, 2]]))
    array[0] = np.arange(2)
    again = variable.get_dense_tensor_array()
    assert [(np.array(item).tolist(), item.lod()) for item in again] == [([0, 1], []), ([1, 1, 1], [[0, 1, 3]])]
    filled = rules()["create_array_like"].function(variable.value, val=2)
    assert [item.tolist() for item in filled.items] == [[2, 2], [2, 2, 2]]


def test_text():
    scope = jaxexec.Scope()
    scope.var("a").set_string_list(["你好", ""])
    scope.var("b").set_vocab({"好": 3})
    assert (scope.var("a").get_string_tensor(), scope.var("b").get_map_tensor()) == (["你好", ""], {"好": 3})


def test_a_list_of_places():
    found = rules()["get_places"].function(device_count=2, device_type="CPU")
    assert (found.kind, found.places) == (VarType.PLACE_LIST, (jaxexec.CPUPlace(),) * 2)
