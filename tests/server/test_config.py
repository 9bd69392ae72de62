import shutil

import pytest
from msgspec.structs import replace

from rigs import ROOT
from rigs.samples import SPEC, local
from rigs.servers import ANY_PORT
from rls_service import Client, ServiceError
from rls_service.cli import main
from rls_service.server import Config, Server, load_config


@pytest.mark.parametrize("path", sorted((ROOT / "config").glob("*.toml")), ids=lambda path: path.name)
def test_each_example_starts_a_server(path, tmp_path):
    main(["keygen", *(str(tmp_path / "keys" / name) for name in ("server", "plc", "hmi"))])
    config = load_config(shutil.copy(path, tmp_path))
    with Server(replace(config, bind=ANY_PORT, publish=ANY_PORT, state=str(tmp_path / "state"))) as server:
        assert list(server.registry.entries) == list(config.estimators)


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("bnid = 'x'", "bnid"),
        ("bind = ", "line 1"),
        ("bind = '5750'", "tcp://127.0.0.1:5750"),
        ("durability = 'full'", "durability"),
        ("publish_rate = 0", "publish_rate"),
        ("limits.estimators = -1", "limits.estimators"),
        ("security.writers = ['a.key']", "security.key"),
        ("security = {key = 'a.key_secret', writers = ['a.key']}", "keygen"),
        ("[estimators.a]\nn = 2\nforgetting = 2", "estimators.a: forgetting"),
        ("[estimators.a]\nn = 2\npublish_rate = 'fast'", "publish_rate"),
        ("[estimators.cell.1]\nn = 2", '[estimators."cell.1"]'),
        ("[estimators.'a b']\nn = 2", "a b"),
    ],
)
def test_a_mistake_in_the_file_gets_one_line(text, word, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("rls_service.server.serve", lambda config, discard: Server(config).close())
    path = tmp_path / "mine.toml"
    path.write_text(text + "\n")
    bind = [] if text.startswith("bind") else ["--bind", ANY_PORT]
    assert main(["serve", "--config", str(path), "--state", str(tmp_path / "state"), *bind]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert word in line


def test_a_config_made_in_python_is_checked():
    with pytest.raises(ValueError, match="durability"):
        Server(Config(durability="always"))


@pytest.fixture
def restart(start_server):
    """Starts again with other estimators in the configuration, after `motor` has taken a sample."""
    first = start_server(estimators={"motor": SPEC})
    with Client(first.endpoint) as client:
        client.update("motor", [1, 2, 3], 4)
    first.shut_down()

    def motor_after(estimators, **settings):
        server = start_server(estimators=estimators, **settings)
        with Client(server.endpoint) as client:
            motor = client.get("motor")
        server.shut_down()
        return motor

    return motor_after


def test_leaving_an_estimator_out_keeps_it(restart):
    assert restart({}).k == 1


def test_editing_forgetting_keeps_the_state(restart):
    for _ in range(2):
        motor = restart({"motor": SPEC | {"forgetting": 0.9, "publish_rate": 5}})
        assert (motor.k, motor.forgetting, motor.publish_rate) == (1, 0.9, 5)


def test_another_edit_is_refused_until_the_state_is_discarded_by_name(restart):
    with pytest.raises(ValueError, match=r"n from 3 to 4.*--discard motor"):
        restart({"motor": SPEC | {"n": 4}})
    assert restart({"motor": SPEC}).k == 1
    fresh = restart({"motor": SPEC | {"n": 4}}, discard=["motor"])
    assert (fresh.k, len(fresh.theta)) == (0, 4)


@pytest.mark.parametrize("declared", [{}, {"publish_rate": 5}])
@pytest.mark.parametrize("commanded", [2, None])
def test_a_commanded_publish_rate_lasts_until_the_declared_one_is_edited(
    start_server, tmp_path, declared, commanded
):
    def rate_after_a_start(state, settings):
        server = start_server(state, estimators={"motor": SPEC | settings})
        with Client(server.endpoint) as client:
            rate = client.get("motor").publish_rate
        server.shut_down()
        return rate

    first = start_server(estimators={"motor": SPEC | declared})
    with Client(first.endpoint) as client:
        client.set_publish_rate("motor", commanded)
    crashed = shutil.copytree(tmp_path / "state", tmp_path / "crashed")
    first.shut_down()
    for state in (tmp_path / "state", crashed):
        assert rate_after_a_start(state, declared) == commanded
        assert rate_after_a_start(state, declared | {"forgetting": 0.9}) == commanded
        assert rate_after_a_start(state, {"publish_rate": 7}) == 7


def test_a_declared_name_is_created_again_only_with_its_spec(start_server):
    server = start_server(estimators={"motor": SPEC})
    with Client(server.endpoint) as client:
        client.delete("motor")
        for other, word in ((SPEC | {"n": 4}, "n"), (SPEC | {"forgetting": 0.9}, "forgetting")):
            with pytest.raises(ServiceError, match=f"declares motor with another {word}:"):
                client.create("motor", other)
        with pytest.raises(ServiceError, match="declares motor"):
            client.create("motor", local(SPEC | {"n": 4}))
        client.create("motor", SPEC)
        client.delete("motor")
        client.create("motor", local(SPEC | {"forgetting": 0.9}))  # Saved before λ was edited.
    server.shut_down()
    with Client(start_server(estimators={"motor": SPEC}).endpoint) as client:
        assert client.get("motor").forgetting == SPEC["forgetting"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [({"start_P": 1.0}, "go together"), ({"start_P": -1.0, "start_samples": 9}, "start_P .* positive")],
)
def test_a_wrong_start_is_refused(keys, words):
    with pytest.raises(ValueError, match=f"estimators.a: .*{words}"):
        Config(estimators={"a": {"n": 2, **keys}}).declared()
