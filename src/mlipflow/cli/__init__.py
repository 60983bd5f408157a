"""The command line. Heavy imports happen inside the commands, so that help and flag errors come at once."""

import os
import signal
import sys

from mlipflow.errors import UserError


def main() -> None:
    from mlipflow.cli.app import app

    try:
        app()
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
