"""`python -m mlipflow.steps FOLDER` runs the step that the folder's spec describes."""

import os
import sys
import traceback
from importlib import import_module
from pathlib import Path

from filelock import FileLock

from mlipflow.errors import UserError
from mlipflow.files import read_json, write_json
from mlipflow.lifeline import exit_with_parent
from mlipflow.steps import protocol


def main(folder: Path) -> int:
    exit_with_parent()
    with FileLock(protocol.lock_file(folder, "worker")):
        try:
            spec = read_json(folder / protocol.SPEC)
            import_module(f"mlipflow.steps.{spec['kind']}").run(folder, spec)
        except Exception as error:
            traceback.print_exc()
            fault = f"{type(error).__name__}: {error} (details in {folder / protocol.LOG})"
            write_json(folder / protocol.ERROR, {"message": str(error) if isinstance(error, UserError) else fault})
            return 1
    return 0


if __name__ == "__main__":
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    os._exit(status)  # unloading torch would take another second
