"""The manual's service, as it is written there, under real gunicorn workers on the loopback interface."""

import http.client
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from programs import Builder

import jaxexec
from jaxexec import demo

pytest.importorskip("gunicorn")

PAGE = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text("utf8")
FILES = dict(re.findall(r"(?ms)^```python\n# (\S+\.py)\n(.*?)^```", PAGE))
COMMAND = shlex.split(re.search(r"(?m)^\$ (gunicorn .*) --preload &$", PAGE)[1])
IMAGES = demo.samples().images[:3]
CLASSES = json.loads(re.search(r'(?m)^\{"classes": .*', PAGE)[0])
PATIENCE = 120  # seconds


def warmed(folder, model=None):
    """The environment after the page's first step."""
    script = re.search(r"(?ms)^```sh\n(.*?)^```", PAGE)[1]
    script = re.sub(r"MODEL=.*", f"MODEL={shlex.quote(str(model or demo.folder()))}", script)
    script += """echo "$JAXEXEC_CACHE_DIR"; echo "$MODEL" """
    settings = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = subprocess.check_output(["sh", "-ec", script], cwd=folder, env=settings, text=True)
    return settings | dict(zip(["JAXEXEC_CACHE_DIR", "MODEL"], printed.splitlines()[-2:]))


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return warmed(tmp_path_factory.mktemp("image"))


class Server:
    def __init__(self, folder, settings, options):
        self.log = folder / "log"
        with socket.create_server(("127.0.0.1", 0)) as listener, self.log.open("w") as log:
            self.address, number = listener.getsockname(), listener.fileno()
            line = [*COMMAND, *options, "--bind", f"fd://{number}", "--no-control-socket"]
            self.process = subprocess.Popen(
                line, cwd=folder, env=settings, stderr=log, pass_fds=[number], start_new_session=True
            )

    def ask(self, path, body=None):
        with closing(http.client.HTTPConnection(*self.address, timeout=PATIENCE)) as connection:
            connection.request("POST" if body else "GET", path, body)
            response = connection.getresponse()
            return response.status, json.load(response) if response.status != 500 else None

    def classify(self, images):
        return self.ask("/classify", json.dumps(images.tolist()))

    @contextmanager
    def holding_a_worker(self):
        """A worker waits for a request's body until the block ends, and must then answer it."""
        body = json.dumps(IMAGES.tolist()).encode()
        with socket.create_connection(self.address, PATIENCE) as connection, connection.makefile("rb") as reply:
            head = f"POST /classify HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n"
            connection.sendall(f"{head}Connection: close\r\n\r\n".encode())
            assert b"100 Continue" in reply.readline()
            yield
            connection.sendall(body)
            assert json.loads(reply.read().rpartition(b"\r\n\r\n")[2]) == CLASSES


@contextmanager
def serving(folder, settings, *options, at_import=""):
    for name, text in FILES.items():
        (folder / name).write_text(text + at_import * (name == "service.py"))
    server = Server(folder, settings, options)
    try:
        yield server
    finally:
        if server.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(server.process.pid, signal.SIGKILL)
            server.process.wait()
        print(server.log.read_text())  # which pytest shows for a failure


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a child cannot start XLA anew")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("options", "at_import"),
    [
        pytest.param([], "", id="plain"),
        pytest.param(["--preload"], "", id="preload"),
        pytest.param(["--preload"], "warm_up()", id="preload after a call", marks=on_linux),
        pytest.param(["--preload", "--threads", "3"], "", id="threads"),
    ],
)
def test_it_serves_and_stops_gracefully(options, at_import, settings, tmp_path):
    model, random = jaxexec.load(demo.folder()), np.random.default_rng(0)
    batches = [random.random(shape, "float32") for shape in [(1, 1, 16, 16), (8, 1, 64, 64), (3, 1, 17, 40)]] * 3
    with serving(tmp_path, settings, *options, at_import=at_import) as server, ThreadPoolExecutor(4) as pool:
        with server.holding_a_worker():  # so that the other must answer
            assert server.ask("/ready")[0] == 200
            assert server.classify(IMAGES) == (200, CLASSES)
        for images, answer in zip(batches, pool.map(server.classify, batches)):
            assert answer == (200, {"classes": model(images)[0].argmax(axis=1).tolist()})
        assert server.classify(np.zeros((9, 1, 16, 16)))[0] == 400
        assert [server.ask("/classify", body)[0] for body in (None, "{}", "[[1], 2]", "[" * 9999, "x")] == [400] * 5
        with server.holding_a_worker():
            server.process.terminate()
        assert server.process.wait(PATIENCE) == 0
        log = server.log.read_text()
    assert log.count("Booting worker") == 2 and "ERROR" not in log and "Traceback" not in log


@pytest.mark.sweep
def test_it_does_not_start_on_a_cache_that_lacks_its_code(settings, tmp_path):
    with serving(tmp_path, settings | {"JAXEXEC_CACHE_DIR": str(tmp_path)}, "--preload", "--workers", "1") as server:
        assert server.process.wait(PATIENCE) == 3
        assert "jaxexec warmup" in server.log.read_text()


@pytest.mark.sweep
def test_a_request_that_takes_too_long_is_stopped_and_its_worker_replaced(tmp_path):
    b = Builder()
    x, filter = b.conv(b.input("image", (-1, 1, -1, -1)), 256, 1), b.weight(256, 256, 3, 3, low=-0.03, high=0.03)
    for _ in range(200):
        x = b.op("conv2d", {"Input": x, "Filter": filter}, out="Output", strides=[1, 1], paddings=[1, 1])
    b.model(x).save(tmp_path / "slow")
    settings = warmed(tmp_path, tmp_path / "slow")
    with serving(tmp_path, settings, "--preload", "--workers", "1", "--timeout", "4") as server:
        first = server.ask("/ready")
        # A worker that went on computing would be killed, and give no status.
        assert server.classify(np.random.default_rng(0).random((8, 1, 64, 64)).round(3))[0] == 500
        assert (second := server.ask("/ready"))[0] == 200 and second != first
        assert "WORKER TIMEOUT" in server.log.read_text()
