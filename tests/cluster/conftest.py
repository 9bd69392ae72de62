import pytest

from rigs.shards import Sharded


@pytest.fixture
def start_shards(tmp_path):
    """`start_shards(count, *arguments)` runs `serve --shards`, with its state in tmp_path/"state"."""
    started = []

    def start(count, *arguments, **options):
        started.append(Sharded(tmp_path / "state", count, *arguments, **options))
        return started[-1]

    yield start
    for service in started:
        service.stop()
