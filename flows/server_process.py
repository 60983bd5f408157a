"""The process of a Prefect server: `server_process.py SOCKET FOLDER LASTING`."""

import asyncio
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

from mlipflow.files import replacing
from mlipflow.lifeline import exit_with_parent


def main(descriptor: int, folder: Path, lasting: bool) -> None:
    # A temporary server has its own database on local disk: runs don't meet in it, and SQLite stays off Lustre.
    place = folder if lasting else Path(tempfile.mkdtemp(prefix="mlipflow-"))
    exit_with_parent(lambda: None if lasting else shutil.rmtree(place, ignore_errors=True))
    database, empty = place / "prefect.db", folder / f"empty-{version('prefect')}.db"
    if empty.exists() and not database.exists():
        shutil.copyfile(empty, database)  # making the tables takes seconds
    fresh = not database.exists()
    os.environ |= {"PREFECT_HOME": str(place), "PREFECT_PROFILES_PATH": str(place / "profiles.toml")}
    os.chdir(place)  # away from a project's own prefect.toml or .env
    if lasting:
        os.environ["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = str(place / "ui")  # the default is in the installation
    else:
        os.environ |= {"PREFECT_SERVER_UI_ENABLED": "false", "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
        os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"

    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface

    if fresh:
        asyncio.run(provide_database_interface().create_db())
        with replacing(empty) as copy, closing(sqlite3.connect(database)) as source:
            source.execute("VACUUM INTO ?", [str(copy)])
    config = uvicorn.Config(create_app(ephemeral=not lasting, final=True), log_level="error", lifespan="on")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3] == "1")
