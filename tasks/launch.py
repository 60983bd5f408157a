"""The process that runs steps. The local runner and the Dask worker of a Slurm job both start it through here."""

import os
import subprocess
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from mlipflow.steps.protocol import ENDED, LOG

SECRETS = ("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_KEY", "HF_TOKEN")
DEFAULTS = {
    "GOMP_SPINCOUNT": "3000",  # OpenMP's threads spin long while they wait, which is dear when other work shares cores
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's share is small, and its rounding must not depend on which step came first
    "HF_HUB_OFFLINE": "1",
}


class StepProcess:
    """It ends when its standard input closes, so it can't outlive the caller. It logs to the `first` step's folder."""

    def __init__(self, python: list[str], first: Path, settings: dict[str, str]) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in SECRETS}
        command = [*python, "-P", "-m", "mlipflow.steps", str(first.parent)]  # -P: users' modules must not shadow ours
        with (first / LOG).open("ab") as log:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=DEFAULTS | environment | settings
            )
        self._running: dict[str, Future[int]] = {}
        self._lock = threading.Lock()
        self.status: int | None = None  # once it has ended
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def submit(self, folder: Path, threads: int) -> Future[int]:
        """The future gives the step's status, or the process's if that ends first."""
        future: Future[int] = Future()
        with self._lock, suppress(BrokenPipeError):
            if self.status is not None:
                future.set_result(self.status)
            else:
                self._running[folder.name] = future
                assert self._process.stdin
                os.write(self._process.stdin.fileno(), f"{folder.name} {threads}\n".encode())
        return future

    def close(self) -> None:
        self._process.kill()
        self._listener.join()

    def _listen(self) -> None:
        with self._process as process:
            for line in process.stdout or ():
                match line.decode(errors="replace").split():  # a container may print lines of its own
                    case [word, name, answer] if word == ENDED:
                        with self._lock:
                            self._running.pop(name).set_result(int(answer))
            status = process.wait()
            with self._lock:
                self.status = status
                while self._running:
                    self._running.popitem()[1].set_result(status)


_in_this_job: list[StepProcess] = []
_starting = threading.Lock()


def run_in_job(python: list[str], folder: str, threads: int, settings: dict[str, str]) -> int:
    """All the steps of a job share one process. Variables such as $SIF are the job's, after the site's prologue."""
    with _starting:
        if not _in_this_job:
            _in_this_job.append(StepProcess([os.path.expandvars(word) for word in python], Path(folder), settings))
    return _in_this_job[0].submit(Path(folder), threads).result()
