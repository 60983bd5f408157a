"""Finding a Prefect server, or starting one that only its owner can use."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from filelock import FileLock, Timeout

from mlipflow.errors import UserError
from mlipflow.files import home, read_json

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
START_SECONDS = 180


def private_folder() -> Path:
    (folder := home() / "prefect").mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    return folder


def new_password() -> str:
    return f"mlipflow:{secrets.token_urlsafe(18)}"


def bypass_proxies() -> None:
    """Clusters often set a proxy, which must see neither our loopback traffic nor its password."""
    for name in ("no_proxy", "NO_PROXY"):
        hosts = (os.environ.get(name) or os.environ.get(name.swapcase(), "")).split(",")
        os.environ[name] = ",".join(dict.fromkeys(filter(None, [*hosts, "127.0.0.1"])))


@contextmanager
def connected() -> Iterator[None]:
    """Use the user's own server, else that of a running `mlipflow serve`, else a temporary one."""
    from prefect import settings
    from prefect.context import FlowRunContext

    if FlowRunContext.get() or settings.get_current_settings().api.url:
        _check_reachable()
        yield
        return
    bypass_proxies()
    with ExitStack() as stack:
        served = _served()
        password = served[1] if served else new_password()
        changes: dict[Any, Any] = {
            settings.PREFECT_API_URL: served[0] if served else stack.enter_context(running(password)),
            settings.PREFECT_API_AUTH_STRING: password,
            settings.PREFECT_LOGGING_TO_API_ENABLED: bool(served),
            settings.PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: False,
        }
        stack.enter_context(settings.temporary_settings(changes))
        stack.callback(_flush)
        yield


def _check_reachable() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        try:
            client.hello().raise_for_status()
        except Exception as error:
            raise UserError(
                f"The Prefect server at {client.api_url} doesn't answer, or refuses the login. Start it, or unset "
                "PREFECT_API_URL (also in Prefect's profile): mlipflow needs no server."
            ) from error


def _flush() -> None:
    """Prefect sends logs and events from threads, which would wait long for a server that is gone."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=10)


def _served() -> tuple[str, str] | None:
    folder = private_folder()
    try:
        with FileLock(folder / "serve.lock", timeout=0):
            return None  # nobody holds it; whatever listens on the old port is not ours
    except Timeout:
        address = read_json(folder / "address.json") if (folder / "address.json").exists() else {}
        here = address.get("host") == socket.gethostname()
        return (address["url"], (folder / "password").read_text().strip()) if here else None


@contextmanager
def running(password: str, port: int = 0, lasting: bool = False) -> Iterator[str]:
    """Run a server on loopback and yield its API's address. Only a `lasting` one has a UI and keeps its history."""
    import httpx

    settings = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    settings |= NO_TELEMETRY | {"PREFECT_SERVER_API_AUTH_STRING": password, "PREFECT_SERVER_UI_API_URL": "/api"}
    with ExitStack() as stack:
        try:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError as error:
            raise UserError(f"Can't listen on port {port}: {error.strerror}. Choose another with --port.") from error
        url, log = f"http://127.0.0.1:{listener.getsockname()[1]}/api", stack.enter_context(TemporaryFile())
        script = Path(__file__).with_name(
            "server_process.py"
        )  # by path: importing the package would load Prefect early
        command = [sys.executable, "-P", str(script), str(listener.fileno()), str(private_folder()), str(int(lasting))]
        process = stack.enter_context(  # leaving it closes the server's standard input, which ends it
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=settings,
                pass_fds=[listener.fileno()],
                process_group=0,  # it must outlast Ctrl-C, to record how the run ended
            )
        )
        listener.close()
        try:
            httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
        except httpx.HTTPError as error:
            process.kill()
            log.seek(0)
            raise UserError(f"Prefect's server didn't start: {log.read().decode(errors='replace')[-1500:]}") from error
        yield url
