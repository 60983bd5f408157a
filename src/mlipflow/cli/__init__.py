"""The command line. Heavy imports happen inside the commands, so that help and flag errors come at once."""

import gc
import os
import signal
import sys
from typing import Any

from mlipflow.errors import UserError


def main() -> None:
    from cyclopts import CycloptsError
    from pydantic import ValidationError

    from mlipflow.cli.app import app

    gc.set_threshold(50_000)  # or the collector walks torch's and MatGL's million objects again and again
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    try:
        app(print_error=False, exit_on_error=False)
    except CycloptsError as error:
        if isinstance(cause := error.__cause__, ValidationError):
            sys.exit("\n".join(f"Error: {_flag_fault(fault)}" for fault in cause.errors()))
        sys.exit(f"Error: {error}")
    except UserError as error:
        sys.exit(f"Error: {error}")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except OSError as error:
        sys.exit(f"Error: {error}. Check the path, your permissions and the free space.")
    except KeyboardInterrupt:
        print("Interrupted. Run the same command again to go on.", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def _flag_fault(fault: Any) -> str:
    flag = f"--{str(fault['loc'][0]).replace('_', '-')} {fault['input']}: " if fault["loc"] else ""
    return f"{flag}{fault['msg'].removeprefix('Value error, ')}."
