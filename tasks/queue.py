"""Slurm's own commands."""

import getpass
import shutil
import subprocess

from mlipflow.errors import UserError

LOST = ("TIMEOUT", "CANCELLED", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE")
ENDED = (*LOST, "COMPLETED", "FAILED", "OUT_OF_MEMORY", "GONE")


def _call(*command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    if not shutil.which(command[0]):
        raise UserError(
            f"There is no {command[0]} here. Run on a login node, outside any container, or use --runner process."
        )
    return subprocess.run(command, input=text, capture_output=True, text=True, check=False)


def check_script(script: str) -> None:
    if (result := _call("sbatch", "--test-only", text=script)).returncode:
        reason = " ".join(result.stderr.split())
        raise UserError(
            f"Slurm refuses the job: {reason}. Check --account, --partition, --walltime and the site profile."
        )


def state_of(job: str) -> str | None:
    """None if Slurm didn't answer. It forgets a job some minutes after its end."""
    result = _call("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")
    if result.returncode:
        return "GONE" if "Invalid job id" in result.stderr else None
    return result.stdout.strip() or "GONE"


def my_jobs() -> list[tuple[str, str]]:
    """The id and name of each of this user's unfinished jobs."""
    lines = _call("squeue", "--noheader", f"--user={getpass.getuser()}", "--format=%i %j").stdout.splitlines()
    return [(job, name) for job, _, name in (line.partition(" ") for line in lines)]


def cancel(job: str) -> None:
    _call("scancel", job)
