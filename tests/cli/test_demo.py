import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from rigs import ROOT
from rigs.servers import PATIENCE, wait_until
from rls_service.cli import main
from rls_service.cli.demo import plant


def test_the_demo_finds_both_plants(capsys):
    assert main(["demo", "--seconds", "0.5"]) == 0
    rows = {int(line.split()[0]): line for line in capsys.readouterr().out.splitlines() if line[:1] == " "
            and line.split()[0].isdigit()}  # fmt: skip
    for k, truth in ((1000, plant.BEFORE), (2000, plant.AFTER)):
        pairs = np.array(re.findall(r"(\S+) \( ?(\S+)\)", rows[k]), float)
        np.testing.assert_array_equal(pairs[:, 1], truth)
        np.testing.assert_allclose(pairs[:, 0], truth, atol=0.03)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_however_it_ends_nothing_is_left(tmp_path, number):
    with subprocess.Popen(
        [sys.executable, "-m", "rls_service", "demo", "--seconds", "1000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    ) as process:
        process.stdout.readline()
        assert any(tmp_path.iterdir())
        process.send_signal(number)
        # The server shares standard error, so its end shows that the server has gone too.
        assert "Traceback" not in process.communicate(timeout=PATIENCE)[1]
    wait_until(lambda: not any(tmp_path.iterdir()))


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf"])
def test_a_senseless_duration_is_refused(capsys, seconds):
    assert main(["demo", "--seconds", seconds]) == 1
    assert "--seconds" in capsys.readouterr().err
