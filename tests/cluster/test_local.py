"""`serve --shards` as its users meet it."""

import asyncio
import json
import os
import re
import signal
import urllib.request

import pytest
import zmq

from rigs.axis import AXIS, samples, simulated
from rigs.samples import local
from rigs.servers import ANY_PORT, PATIENCE, wait_until
from rigs.shards import NAMES, SPEC, Load, Sharded, roomy_endpoint
from rls_service.cli import main
from rls_service.client import AsyncClient, AsyncSubscriber, Client, ServiceError, Subscriber
from rls_service.cluster.layout import ServiceRun, generations, read
from rls_service.cluster.process import Order, ShardProcess
from rls_service.cluster.settings import for_shard, ports_of
from rls_service.protocol import keys
from rls_service.protocol.shards import shard_of
from rls_service.server import Config

PHI = [1.0, 2.0, 3.0, 4.0]
ON = {shard_of(name, 2): name for name in NAMES}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    running = Sharded(tmp_path_factory.mktemp("state"), 2)
    with Client(running.endpoint, PATIENCE) as client:
        Load(client).send(1)
    yield running
    assert running.stop() == 0


def follow_until(subscriber, load):
    """Read until every name's newest estimate has come. k must never go back."""
    seen = {}
    while seen != {name: local.samples for name, local in load.local.items()}:
        estimate = subscriber.receive(30)
        assert estimate.k >= seen.get(estimate.name, 0)
        seen[estimate.name] = estimate.k


def test_the_rule_is_pinned():
    # SHA-256 of "abc" starts ba7816bf.
    assert [shard_of("abc", count) for count in (1, 7, 500)] == [0, 0xBA7816BF % 7, 0xBA7816BF % 500]


def test_each_shard_has_its_own_ports_and_names():
    config = Config(metrics=9750, estimators=dict.fromkeys(ON.values(), SPEC))
    second = for_shard(config, 1, 2, "10.0.0.7")
    assert (second.bind, second.metrics) == ("tcp://10.0.0.7:5754", "127.0.0.1:9751")
    assert list(second.estimators) == [ON[1]]
    assert sorted(ports_of(config, 2)) == [5750, 5752, 5753, 5754, 5755, 9750, 9751]
    assert sorted(ports_of(Config(publish="tcp://127.0.0.1:7000"), 2)) == [5750, 5752, 5754, 7002, 7004]


@pytest.mark.parametrize(("given", "used"), [("10.0.0.1", "10.0.0.7"), ("0.0.0.0", "0.0.0.0")])
def test_metrics_move_with_a_shard(given, used):
    assert for_shard(Config(metrics=f"{given}:9750"), 1, 2, "10.0.0.7").metrics == f"{used}:9751"


@pytest.mark.parametrize("kind", [zmq.DEALER, zmq.REQ])
def test_a_request_at_the_wrong_place_is_told_the_right_one(service, connect, kind):
    directory = connect(service.endpoint, kind)
    shards = directory.ask("info")["shards"]
    for wire in (directory, connect(shards[0]["endpoint"], kind)):
        for op, fields in [("update", {"phi": PHI, "y": 1}), ("create", {"spec": SPEC}), ("get", {})]:
            reply = wire.ask(op, name=ON[1], id=7, **fields)
            assert (reply["error"], reply["shard"], reply["id"]) == ("wrong_shard", 1, 7)
            assert reply["endpoint"] == shards[1]["endpoint"]
    assert connect(reply["endpoint"]).ask("get", name=ON[1])["ok"]
    assert directory.ask("nonsense")["error"] == "bad_request"


def test_any_shard_will_do_as_the_address(service, connect):
    with Client(connect(service.endpoint).ask("info")["shards"][1]["endpoint"]) as client:
        assert [each["name"] for each in client.list()] == sorted(NAMES)
        assert client.get(ON[0]).k > 0
        with pytest.raises(ServiceError, match="no estimator named"):
            client.update("absent", PHI, 1.0)
        with pytest.raises(ServiceError, match="name"):
            client.get(5)


def test_a_first_sample_arrives_without_another_call(service):
    with Client(service.endpoint) as sender, Client(service.endpoint) as reader:
        before = reader.get(ON[0]).k
        sender.send(ON[0], PHI, 1.0)
        wait_until(lambda: reader.get(ON[0]).k == before + 1)


def test_the_command_line_sees_one_service(service, capsys):
    def run(*arguments):
        assert main([*arguments, "--connect", service.endpoint]) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    assert run("health", "--json")[0]["estimators"] == len(NAMES)
    assert len(run("list", "--json")[0]) == len(NAMES)
    assert {line["name"] for line in run("watch", "--count", str(len(NAMES)))} == set(NAMES)


def test_asyncio_and_the_dashboard(service):
    monitoring = pytest.importorskip("rls_service.dashboard.monitor")

    async def use():
        async with AsyncClient(service.endpoint) as client, AsyncSubscriber(service.endpoint, ON[1]) as feed:
            k = (await client.update(ON[1], PHI, 1.0)).k
            while (await anext(feed)).k != k:
                pass
        monitor = monitoring.Monitor(service.endpoint, 30)
        running = asyncio.create_task(monitor.run())
        while not all([monitor.want(name) for name in ON.values()]):  # noqa: C419
            await asyncio.sleep(0.01)
        running.cancel()
        return set(monitor.fleet.rows)

    assert asyncio.run(asyncio.wait_for(use(), 60)) == set(NAMES)


def test_a_killed_shard_comes_back_elsewhere_and_is_found(start_shards):
    service = start_shards(2)
    with Client(service.endpoint, 60) as client, Subscriber(service.endpoint, timeout=60) as subscriber:
        load = Load(client)
        load.send(30)
        service.kill_shard(1)
        load.send(60)
        load.check()
        follow_until(subscriber, load)

        # A control loop's timeout is shorter than any resend.
        with Client(service.endpoint, 0.1) as hasty:

            def answers():
                try:
                    return hasty.get(ON[0])
                except TimeoutError:
                    return None

            wait_until(answers)
            service.kill_shard(0)
            wait_until(lambda: not answers())
            wait_until(answers, 60)


def test_a_replaced_shard_acknowledges_nothing(start_shards, tmp_path, connect):
    service = start_shards(2)
    with Client(service.endpoint, 60) as client, Subscriber(service.endpoint, timeout=1) as subscriber:
        load = Load(client)
        load.send(5)
        client.flush()
        stale = connect(client.info()["shards"][0]["endpoint"], rcvtimeo=1000)
        stale.ask("info")
        frozen = service.pid(0)
        os.kill(frozen, signal.SIGSTOP)
        try:
            with pytest.raises(TimeoutError, match="a shard of"):
                list(subscriber)
            stale.send("update", name=ON[0], phi=PHI, y=1e6)
            folder = generations(tmp_path / "state")[-1]
            run = ServiceRun(read(folder / "run.json", str), str(folder), 2, Config(bind=ANY_PORT))
            successor = ShardProcess(Order(run, 0))
            load.send(5)
            load.check()
            service.process.send_signal(signal.SIGSTOP)  # Or it would start a third.
        finally:
            os.kill(frozen, signal.SIGCONT)
        try:
            with pytest.raises(zmq.Again):
                stale.receive()
            load.send(5)
            load.check()
        finally:
            successor.ask_to_stop()
            successor.ended.wait()
            service.process.send_signal(signal.SIGCONT)


def test_clients_carry_on_from_one_server_through_changes_of_the_number(start_process, start_shards):
    single = start_process("--bind", roomy_endpoint())
    with Client(single.endpoint, 60) as client, Subscriber(single.endpoint, timeout=60) as subscriber:
        load, running = Load(client), single
        for count, ending in [(3, signal.SIGKILL), (2, signal.SIGKILL)]:
            load.send(20)
            running.stop(ending)
            load.send(5)
            running = start_shards(count, bind=single.endpoint)
            load.check()
            assert len(client.info()["shards"]) == count
            follow_until(subscriber, load)


def test_keys_limits_metrics_and_declared_estimators(start_shards, tmp_path):
    for name in ("server", "writer", "reader", "stranger"):
        keys.generate(tmp_path / name)
    (tmp_path / "config.toml").write_text(
        'metrics = "127.0.0.1:0"\n[limits]\nestimators = 1\n'
        '[security]\nkey = "server.key_secret"\nwriters = ["writer.key"]\nreaders = ["reader.key"]\n'
        + "".join(f'[estimators."{name}"]\nmodel = "rls"\nn = 4\nforgetting = 0.99\n' for name in ON.values())
    )
    service = start_shards(2, "--config", tmp_path / "config.toml")

    def keyed(name):
        return {"key": tmp_path / f"{name}.key_secret", "server_key": tmp_path / "server.key"}

    with Client(service.endpoint, **keyed("writer")) as writer:
        assert [writer.update(name, PHI, 1.0).k for name in ON.values()] == [1, 1]
        with pytest.raises(ServiceError, match=r"limits\.estimators"):
            writer.create("another", SPEC)
        shard = writer.info()["shards"][0]["endpoint"]
    with (
        Client(service.endpoint, **keyed("reader")) as reader,
        pytest.raises(ServiceError, match="read-only"),
    ):
        reader.update(ON[0], PHI, 1.0)
    with Subscriber(service.endpoint, **keyed("reader")) as subscriber:
        assert {next(subscriber).name, next(subscriber).name} == set(ON.values())
    for endpoint in (service.endpoint, shard):
        with Client(endpoint, 0.3, **keyed("stranger")) as stranger, pytest.raises(TimeoutError):
            stranger.get(ON[0])
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    pages = [direct.open(url).read() for url in re.findall(r"metrics on (\S+)", service.log)]
    assert [b"rls_samples_total 1.0" in page for page in pages] == [True, True]


def test_a_start_that_fails_says_why(start_shards):
    with pytest.raises(AssertionError, match=r"error: shard \d did not start: cannot discard absent"):
        start_shards(2, "--discard", "absent")
    with pytest.raises(AssertionError, match="from 1 to 500"):
        start_shards(0)


def test_formulas_on_each_shard_go_on_after_one_is_killed(start_shards):
    service, table = start_shards(2), simulated(1000)
    with Client(service.endpoint, PATIENCE) as client:
        for name in ON.values():
            client.create(name, AXIS)
            client.run(name, {signal: column[:900] for signal, column in table.items()})
        service.kill_shard(0)
        for name in ON.values():
            *_, estimate = (client.update(name, sample) for sample in samples(table)[900:])
            assert estimate.theta == pytest.approx(local(AXIS).run(table).theta, rel=1e-10)
