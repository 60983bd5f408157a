"""The real download code, against a local server that answers as the hub does."""

import gzip
import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import ROOT, User, read
from pymatgen.core import Structure

from mlipflow import demo, hub, units
from mlipflow.data.readers.labels import VOIGT
from mlipflow.study import FOUNDATION

COMMIT = "a" * 40


def files():
    def structure(frame):
        return Structure(frame.cell, frame.numbers.tolist(), frame.positions, coords_are_cartesian=True)

    frames = [*list(read(demo.DATA).data)[:50], *list(read(demo.OTHER).data)[:10]]
    pool = (
        {"structure": structure(f).as_dict(), "energy": f.energy, "forces": f.forces.tolist()}
        | {"stress": (-10 * f.stress[VOIGT] / units.GPA).tolist()}
        for f in frames
    )
    table = [
        {"material_id": k, "structure": structure(f).to(fmt="cif"), "formation_energy_per_atom": -1}
        for k, f in enumerate(frames)
    ]
    matpes = "/datasets/materialyze/matpes/resolve/v2025.2/"
    return {
        **{
            f"/{FOUNDATION}/resolve/{at}/{p.name}": p.read_bytes()
            for p in demo.FOUNDATION.iterdir()
            for at in ("main", COMMIT)
        },
        matpes + hub.MATPES_POOL: "".join(json.dumps(record) + "\n" for record in pool).encode(),
        matpes + hub.MATPES_ATOMS: demo.ATOM_ENERGIES.read_bytes(),
        f"/datasets/materialyze/mp.eform.2018.6.1/resolve/main/{hub.EFORM_TABLE}": json.dumps(table).encode(),
    }


@pytest.fixture
def server():
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = server.files.get(self.path)
            self.send_response(404 if content is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(content or b"").hexdigest())
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.files.get(self.path, b""))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.url = files(), f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_after_prefetch_the_reference_study_needs_no_network(server, tmp_path):
    user = User(tmp_path, HF_ENDPOINT=server.url)
    user.run("prefetch")
    assert sorted(
        len(gzip.decompress(p.read_bytes()).splitlines()) for p in user.steps("prefetch-*/pool.jsonl.gz")
    ) == [50, 60]
    server.files = {}
    study = ROOT / "deployments/studies/reference.toml"
    output = user.run("finetune", study, "--cases", "zero-shot", "--limit", 30, "--outdir", "out").stdout
    results = user.results("out")
    assert results["split"] == {"train": 21, "val": 3, "test": 6} and results["data"]["other"] == 10
    assert results["foundation"] == f"{FOUNDATION}@{COMMIT}" and results["float_bits"] == 64
    assert "7949.7 / 148.2 / 1.19" in output
    user.run("finetune", "out/study.toml")
    assert user.results("out") == results


def test_a_missing_file_and_an_unreachable_hub_say_how_to_use_local_files(server, tmp_path):
    server.files = {name: content for name, content in server.files.items() if hub.MATPES_POOL not in name}
    message = User(tmp_path, HF_ENDPOINT=server.url).run("finetune", ok=False).stderr
    assert f"has no {hub.MATPES_POOL}" in message and "--data" in message
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        user = User(tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{silent.getsockname()[1]}")
        message = user.run("finetune", "--foundation", "someone/else", ok=False).stderr
    assert "Can't download someone/else" in message and "--foundation" in message
