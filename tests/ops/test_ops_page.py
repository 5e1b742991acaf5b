"""Every rule has a test, and docs/ops.md says what is true."""

import re

import ops_page
import rule_index

from jaxexec._formats.table import rows


def test_every_rule_has_a_test():
    untested = sorted(ops_page.op_rules().keys() - ops_page.kinds_of_test().keys())
    assert not untested, "add a row in tests/rows/, or name the rule in the COVERS of the file that tests it"


def test_the_page_is_current():
    assert ops_page.PAGE.read_text(encoding="utf-8") == ops_page.current(), "run: python tests/ops_page.py"


def test_the_index_of_rules_is_current():
    assert rule_index.PATH.read_text(encoding="utf-8") == rule_index.current(), "run: python tests/ops_page.py"


def test_the_list_of_ops_without_padding_is_current():
    page = ops_page.LIMITS.read_text(encoding="utf-8")
    assert "<!-- generated: unpadded -->" in page
    assert page == ops_page.current(ops_page.LIMITS), "run: python tests/ops_page.py"


def test_what_the_page_leaves_out_has_no_rule():
    section = ops_page.PAGE.read_text(encoding="utf-8").partition("## Left out")[2].partition("\n## ")[0]
    cells = " ".join(line.split("|")[1] for line in section.splitlines() if line.startswith("|"))
    left_out = set(re.findall(r"`(\w+)`", cells))
    assert left_out
    assert not left_out & {*ops_page.op_rules(), *(kind for _, kind in rows())}


def test_an_op_is_filed_where_it_is_declared_and_not_where_it_is_mentioned():
    files = [ops_page._family(name) for name in ("conv2d", "dropout", "scale")]
    assert files == ["image/convolution", "nn/dropout", "math/arithmetic"]
