"""`mlipflow serve`: the server, its UI and the deployments in one process tree."""

import getpass
import os
import shlex
import socket
from pathlib import Path
from typing import Any

import prefect
from filelock import FileLock, Timeout
from prefect import settings
from prefect.types.entrypoint import EntrypointType

from mlipflow.errors import UserError
from mlipflow.files import home, write_json
from mlipflow.flows import eform, finetune, prefetch
from mlipflow.flows.server import NO_TELEMETRY, bypass_proxies, new_password, private_folder, running


def deployments() -> list[Any]:
    """The same as in deployments/prefect.yaml."""
    wanted: list[tuple[Any, str, dict[str, str]]] = [(flow, "local", {}) for flow in (prefetch, finetune, eform)]
    wanted += [(flow, "lumi", {"site": "lumi"}) for flow in (finetune, eform)]
    return [
        flow.to_deployment(name, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH)
        for flow, name, parameters in wanted
    ]


def serve(port: int) -> None:
    folder = private_folder()
    lock = FileLock(folder / "serve.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise UserError(f"`mlipflow serve` already runs for {home()}. Use that one, or stop it.") from None
    (folder / "address.json").unlink(missing_ok=True)
    if not (folder / "password").exists():
        _write_private(folder / "password", new_password() + "\n")
    password = (folder / "password").read_text().strip()
    bypass_proxies()
    with lock, running(password, port, lasting=True) as url:
        # Runs are children of this process, and find the server in their environment.
        login = {"PREFECT_API_URL": url, "PREFECT_API_AUTH_STRING": password, "no_proxy": os.environ["no_proxy"]}
        os.environ |= login | NO_TELEMETRY | {"MLIPFLOW_HOME": str(home())}
        os.environ.setdefault("MLIPFLOW_WORKDIR", str(Path.cwd()))
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in (login | NO_TELEMETRY).items())
        _write_private(folder / "env.sh", "".join(exports))
        write_json(folder / "address.json", {"url": url, "host": socket.gethostname()})
        print(_instructions(url, folder), flush=True)
        with settings.temporary_settings({settings.PREFECT_API_URL: url, settings.PREFECT_API_AUTH_STRING: password}):
            prefect.serve(*deployments(), print_starting_message=False, pause_on_shutdown=False, query_seconds=2)


def _write_private(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text)


def _instructions(url: str, folder: Path) -> str:
    port = url.split(":")[-1].removesuffix("/api")
    return (
        f"Prefect's UI is at http://127.0.0.1:{port}\n"
        f"  From your own computer:  ssh -N -L {port}:127.0.0.1:{port} {getpass.getuser()}@{socket.gethostname()}\n"
        f"  The password:            cat {shlex.quote(str(folder / 'password'))}\n"
        f"  For `prefect` commands:  source {shlex.quote(str(folder / 'env.sh'))}\n"
        f"Relative paths start from {os.environ['MLIPFLOW_WORKDIR']}. Ctrl-C stops the server and its runs."
    )
