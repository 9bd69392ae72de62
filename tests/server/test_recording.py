import json

import numpy as np
import pytest

from rigs.samples import SPEC, local, regression
from rls_service import Client
from rls_service.cli import main
from rls_service.server.storage.recording import rerun


@pytest.fixture
def recorded(start_server, tmp_path):
    """The file of a second run of the server, and the estimates that it gave."""
    earlier = start_server(estimators={"motor": SPEC})
    with Client(earlier.endpoint) as client:
        client.run("motor", *regression(100, seed=1))
    earlier.shut_down()
    phi, y = regression(1000)
    with Client(start_server(record=tmp_path / "tapes").endpoint) as client:
        estimates = [client.update("motor", phi[k], y[k], t=k) for k in range(10)]
        client.set_forgetting("motor", 0.95)
        estimates.append(client.run("motor", phi[10:], y[10:]))
        client.create("other", SPEC)
        estimates.append(client.update("other", phi[0], y[0]))
    (path,) = (tmp_path / "tapes").iterdir()
    return path, estimates


def test_a_rerun_gives_the_same_estimates(recorded, capsys):
    path, estimates = recorded
    assert main(["rerun", str(path)]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(line["name"], line["k"], line["t"], line["theta"]) for line in lines] == [
        (each.name, each.k, each.t, each.theta.tolist()) for each in estimates
    ]
    assert lines[10]["innovations"] == estimates[10].innovations.tolist()


def test_a_rerun_with_other_options_starts_afresh(recorded, capsys):
    assert main(["rerun", str(recorded[0]), "--name", "motor", "--set", "forgetting=0.9"]) == 0
    last = json.loads(capsys.readouterr().out.splitlines()[-1])
    np.testing.assert_array_equal(
        last["theta"], local(SPEC | {"forgetting": 0.9}).run(*regression(1000)).theta
    )


def test_a_torn_recording_is_read_and_a_damaged_one_is_refused(recorded, caplog):
    path, estimates = recorded
    data = path.read_bytes()
    assert len(list(rerun(path))) == len(estimates)
    assert "left out" not in caplog.text
    path.write_bytes(data[:-3])
    assert len(list(rerun(path))) == len(estimates) - 1
    assert "left out" in caplog.text
    path.write_bytes(data[:20_000] + b"?" * 8 + data[20_008:])
    with pytest.raises(OSError, match="damaged"):
        list(rerun(path))
