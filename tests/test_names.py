"""A class's name means one thing, so that a search, a traceback or a sentence leads to one place."""

import ast
from collections import defaultdict

from rigs import ROOT


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for path in sorted((ROOT / "rls_service").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert homes
    assert {name: places for name, places in homes.items() if len(places) > 1} == {}
