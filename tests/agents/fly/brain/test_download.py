"""The download, from a server of the test's own on the loopback interface."""

import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import gymnasium as gym
import pytest
from command_line import run_command

from creaturegym import make_agent
from creaturegym.agents.fly.brain import download, download_flywire, giant_fibre_circuit
from creaturegym.agents.fly.brain.reader import CONNECTIONS_FILE, FILE_NAMES
from creaturegym.agents.protocols import HasTargetTasks
from creaturegym.benchmarks.speed.synthetic_brain import write_connectome
from creaturegym.core.errors import InputError, MisfitError
from creaturegym.core.plugins import AGENTS


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.requested_names.append(name)
        content = self.server.files[self.path]
        fault = self.server.faults.get(name)
        self.send_response(404 if fault == "missing" else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"truncated": content[:100], "corrupt": content[::-1]}.get(fault, content))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve a small connectome at the published paths, with matching checksums."""
    write_connectome(giant_fibre_circuit(), tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_names = []
        server.faults = {}
        server.files = {}
        published = []
        for file in download.PUBLISHED_FILES:
            content = (tmp_path / "served" / file.name).read_bytes()
            server.files[f"/{file.directory}/{file.name}"] = content
            published.append(file._replace(sha256=hashlib.sha256(content).hexdigest()))
        monkeypatch.setattr(download, "PUBLISHED_FILES", published)
        monkeypatch.setenv(download.SOURCE_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def list_cached_files():
    return {path.name for path in download.DATA_DIRECTORY.iterdir()} - {".lock"}


def test_flywire_downloads_once_and_shows_license(server, capsys):
    env = gym.make("FlyEscape-v0")
    assert len(make_agent("flywire", env).connectome) == len(giant_fibre_circuit())
    notice = capsys.readouterr().err
    assert all(words in notice for words in ("136 MB", "http://127.0.0.1", "CC BY-NC 4.0"))
    make_agent("flywire", env, shuffle=True)
    assert sorted(server.requested_names) == sorted(list_cached_files()) == sorted(FILE_NAMES)
    assert not capsys.readouterr().err


def test_threads_share_one_download(server):
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: download_flywire(), range(3))) == {download.DATA_DIRECTORY}
    assert sorted(server.requested_names) == sorted(FILE_NAMES)


def test_other_calls_do_not_download(server, tmp_path):
    env = gym.make("FlyEscape-v0")
    run_command("list")
    make_agent("giant-fibre", env)
    make_agent("flywire", env, connectome=tmp_path / "served")
    with pytest.raises(InputError, match="has no Connectivity"):
        make_agent("flywire", env, connectome="")
    with pytest.raises(InputError, match="shufle"):
        make_agent("flywire", env, shufle=True)
    with pytest.raises(MisfitError):
        make_agent("flywire", gym.make("FlyWalk-v0"))
    assert not server.requested_names


def test_flywire_is_not_ranked_by_default():
    assert isinstance(AGENTS.load("flywire"), HasTargetTasks)
    assert AGENTS.load("flywire").meant_for == ()
    assert AGENTS.load("giant-fibre").meant_for == ("FlyEscape-v0",)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("truncated", "truncated"), ("corrupt", "wrong checksum"), ("missing", "404")],
)
def test_failed_file_is_removed_and_retried(server, fault, message):
    server.faults[CONNECTIONS_FILE] = fault
    with pytest.raises(InputError, match=f"^[^\n]*{message}[^\n]*try again.*connectome=DIRECTORY$"):
        download_flywire()
    assert list_cached_files() == set(FILE_NAMES) - {CONNECTIONS_FILE}
    server.faults.clear()
    server.requested_names.clear()
    download_flywire()
    assert (server.requested_names, list_cached_files()) == ([CONNECTIONS_FILE], set(FILE_NAMES))


def test_corrupt_file_is_downloaded_again(server):
    file = download_flywire() / CONNECTIONS_FILE
    content = file.read_bytes()
    file.write_bytes(content[:-1])
    download_flywire()
    assert file.read_bytes() == content


def test_connection_failure_raises(server, monkeypatch):
    with socket.socket() as closed_port:  # holds a port, and never listens
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            download.SOURCE_VARIABLE, f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        )
        with pytest.raises(InputError, match=r"^[^\n]*no connection[^\n]*connectome=DIRECTORY$"):
            download_flywire()
    assert not list_cached_files()
