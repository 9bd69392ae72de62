import pytest

from tests.windows import proactor  # noqa: F401


@pytest.fixture
def start_dashboard():
    from rigs.dashboard import ThreadDashboard

    started = []

    def start(*arguments, **options):
        started.append(ThreadDashboard(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.stop()


@pytest.fixture
def dashboard(server, start_dashboard):
    return start_dashboard(server.endpoint)
