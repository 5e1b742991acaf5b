"""The text of translators/_index.py, which `python tests/ops_page.py` writes."""

import subprocess
import sys
import textwrap
from collections import defaultdict
from pathlib import Path

PATH = Path(__file__).parents[1] / "translators" / "_index.py"
HEAD = '''"""The module that declares each rule, so that a program imports only the rules that it uses.

`python tests/ops_page.py` writes this file. The names under no module have a legalizing row, and no rule.
"""

INDEX = """
'''


def current():
    """From a new process, in which no rule has been imported yet."""
    return subprocess.run([sys.executable, __file__], check=True, stdout=subprocess.PIPE, text=True).stdout


def _names_by_module():
    from jaxexec._core import registry
    from jaxexec._formats.table import rows

    found = defaultdict(list)

    class Noting(dict):
        def setdefault(self, name, rule):
            frame = sys._getframe()
            while frame.f_code.co_name != "<module>":  # a helper of another module may be making the rule
                frame = frame.f_back
            found[frame.f_globals["__name__"].removeprefix("jaxexec.translators.")].append(name)
            return super().setdefault(name, rule)

    registry.BUILTIN = Noting(registry.BUILTIN)
    registry.rules()
    found[""] = {row.rule for row in rows().values()} - registry.BUILTIN.keys()
    return found


if __name__ == "__main__":
    sections = (
        f"{module}:\n" + textwrap.fill(" ".join(sorted(names)), 120, initial_indent="    ", subsequent_indent="    ")
        for module, names in sorted(_names_by_module().items())
    )
    print(HEAD + "\n\n".join(sections) + '\n"""')
