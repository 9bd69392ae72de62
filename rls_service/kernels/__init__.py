"""All compiled code, and the only place that imports numba. Start reading at core/textbook.py."""

import importlib
from pathlib import Path

# Every module declares its fields on import. A fixed order gives each the same slot in every process.
for _path in sorted(Path(__file__).parent.glob("*/[!_]*.py")):
    importlib.import_module(f"{__name__}.{_path.parent.name}.{_path.stem}")
