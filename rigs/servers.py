"""A real server in a process, and a client that speaks the bare protocol."""

import queue
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import msgpack
import zmq

from rigs import ROOT

ANY_PORT = "tcp://127.0.0.1:*"
PATIENCE = 200  # Seconds. A first start compiles, perhaps on a busy machine.


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


class ProcessServer:
    """`rls-service serve`, which can be killed and started again on the same ports and state."""

    def __init__(self, state, *arguments, **popen):
        self.state, self._arguments, self._popen = Path(state), [str(a) for a in arguments], popen
        self.endpoint = self.publish_endpoint = ANY_PORT
        self.log = []
        self.start()

    def start(self):
        command = [sys.executable, "-m", "rls_service", "serve", "--state", str(self.state)]
        command += ["--bind", self.endpoint, "--publish", self.publish_endpoint, *self._arguments]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT, **self._popen)
        ready = queue.Queue()
        self._reader = threading.Thread(target=self._read_log, args=(self.process, ready), daemon=True)
        self._reader.start()
        try:
            found = ready.get(timeout=PATIENCE)
            assert found, "the server stopped:\n" + "".join(self.log)
        except BaseException:
            self.kill()
            raise
        self.endpoint, self.publish_endpoint = found.groups()

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(number)
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status

    def kill(self):
        self.stop(signal.SIGKILL)

    def _read_log(self, process, ready):
        with process.stderr:
            for line in process.stderr:
                self.log.append(line)
                if found := re.search(r"ready on (\S+), publishing on (\S+),", line):
                    ready.put(found)
        ready.put(None)


class Wire:
    """What a client in another language would be."""

    def __init__(self, endpoint, kind=zmq.DEALER, **options):
        self.socket = zmq.Context.instance().socket(kind)
        for option, value in {"linger": 0, "rcvtimeo": PATIENCE * 1000, **options}.items():
            setattr(self.socket, option, value)
        self.socket.connect(endpoint)

    def send(self, op, **fields):
        self.socket.send(msgpack.packb({"op": op, **fields}))

    def receive(self):
        return msgpack.unpackb(self.socket.recv_multipart()[-1])

    def ask(self, op, **fields):
        self.send(op, **fields)
        return self.receive()
