"""What the tests and the measurements in `perf` both stand on: real servers, loads and reference problems.

Imports run one way: `tests` may import `perf`, and both may import this.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The public records carry no licence, so they stay beside the project, not in it.
DATA = ROOT.parent / "shared" / "data"
