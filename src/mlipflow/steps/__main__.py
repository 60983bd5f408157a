"""`python -m mlipflow.steps FOLDER` carries out orders that lie in that folder, as its standard input names them.

One process serves several orders, in turn or side by side, so that they share its imports and its GPU.
"""

import gc
import os
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from queue import SimpleQueue

from mlipflow import turns
from mlipflow.errors import UserError
from mlipflow.files import read_json, write_json
from mlipflow.steps import protocol
from mlipflow.steps.chains import Order
from mlipflow.steps.context import Context


def main(steps: Path) -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # whatever is printed belongs in the log
    for_main, main_is_busy = SimpleQueue[tuple[str, int]](), threading.Lock()

    def serve(name: str, threads: int, before_answering: Callable[[], None] = lambda: None) -> None:
        status = run(steps / name, threads)
        before_answering()
        os.write(answers, f"\n{protocol.ENDED} {name} {status}\n".encode())

    def listen() -> None:
        for name, threads in map(str.split, sys.stdin):
            if main_is_busy.acquire(blocking=False):  # the main thread's allocator is the fastest
                for_main.put((name, int(threads)))
            else:
                threading.Thread(target=serve, args=(name, int(threads)), daemon=True).start()
        os._exit(1)  # the parent has closed the pipe, or was killed

    threading.Thread(target=listen, daemon=True).start()
    while True:
        serve(*for_main.get(), main_is_busy.release)


def run(folder: Path, threads: int) -> int:
    try:
        with turns.taking_turns():
            with (folder / protocol.LOG).open("ab") as log:  # side by side, the latest order's log gets what is printed
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            order = Order.model_validate(read_json(folder / protocol.ORDER))
            order.run(Context(protocol.Reporter(folder), threads, order.has_gpu))
            gc.collect()
    except Exception as error:
        with (folder / protocol.LOG).open("a", encoding="utf-8") as text:
            traceback.print_exc(file=text)
        fault = f"{type(error).__name__}: {error} (details in {folder / protocol.LOG})"
        write_json(folder / protocol.ERROR, {"message": str(error) if isinstance(error, UserError) else fault})
        return protocol.REFUSED if isinstance(error, UserError) else protocol.FAILED
    return 0


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        main(Path(sys.argv[1]))
    except SystemExit:  # Lightning's answer to SIGTERM
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
