"""Who may read the page, and the commands that serve it. Every socket here is on loopback."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError

import pytest

from rigs import ROOT
from rigs.dashboard import fetch, state_at
from rigs.samples import SPEC
from rigs.servers import wait_until
from rls_service.cli import main


def status_of(url, headers=()):
    try:
        return fetch(url, headers) and 200
    except HTTPError as error:
        return error.code


def test_other_sites_and_host_names_are_refused(server, start_dashboard):
    dashboard = start_dashboard(server.endpoint, allowed_hosts=["Lab.example"])
    for headers, expected in [
        ({}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "lab.example"}, 200),
        ({"Origin": dashboard.url.rstrip("/")}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        assert status_of(dashboard.url + "state", headers) == expected, headers
    assert status_of(dashboard.url, {"Sec-Fetch-Site": "cross-site"}) == 200


def test_a_bad_address_is_refused(dashboard):
    paths = {"state?span=7": 400, "state?member=x": 400, "state?nome=a": 400, "web.py": 404, "a/b": 404}
    assert {path: status_of(dashboard.url + path) for path in paths} == paths


def test_mistakes_get_one_line(server, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            (["--port", str(taken.getsockname()[1])], "another --port"),
            (["--host", "0.0.0.0"], "--insecure"),
            (["--host", "my pc"], "IP addresses"),
            (["--key", "absent.key_secret", "--server-key", "absent.key"], "no key file"),
        ]:
            assert main(["dashboard", "--connect", server.endpoint, *arguments]) == 1
            (line,) = capsys.readouterr().err.splitlines()
            assert cause in line


@contextmanager
def command(*arguments, **environment):
    line, pipe = [sys.executable, "-m", "rls_service", *arguments], subprocess.PIPE
    with subprocess.Popen(
        line, stdout=pipe, stderr=pipe, text=True, cwd=ROOT, env=os.environ | environment
    ) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_command_serves_on_loopback_until_stopped(server, client, stop):
    client.create("motor", SPEC)
    with command("dashboard", "--connect", server.endpoint, "--port", "0") as (process, url):
        assert url.startswith("http://127.0.0.1:")
        wait_until(lambda: state_at(url, name="motor")["detail"])
        process.send_signal(stop)
        assert (process.communicate(timeout=30)[1], process.returncode) == ("", 0)


def test_the_demo_opens_a_browser_on_its_plant(tmp_path):
    opened, browser = tmp_path / "opened", tmp_path / "browser"
    browser.write_text(f'#!/bin/sh\necho "$1" > "{opened}"\n')
    browser.chmod(0o700)
    with command("demo", "--dashboard", BROWSER=str(browser)) as (process, url):
        wait_until(lambda: opened.exists() and opened.read_text().strip() == url)
        wait_until(lambda: (detail := state_at(url, name="plant")["detail"]) and detail["status"] == "ok")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
        assert process.returncode == 0
