import os
import secrets
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest

from gateway import Gateway
from processes import HERE, free_port, listening
from sdk import SDKS, Client, Sdk


@pytest.fixture
def cleanup() -> Iterator[ExitStack]:
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def gateway(tmp_path: Path, cleanup: ExitStack) -> Gateway:
    return Gateway(tmp_path / "gateway", cleanup)


@pytest.fixture(params=SDKS, ids=str)
def sdk(request: pytest.FixtureRequest) -> Sdk:
    """Every SDK in turn, unless the test is parametrized with its own."""
    chosen: Sdk = request.param
    return chosen


@pytest.fixture
def connect(sdk: Sdk, cleanup: ExitStack) -> Callable[..., Client]:
    return partial(Client, cleanup, sdk)


@pytest.fixture(scope="session")
def studio() -> Iterator[dict[str, str]]:
    """The config of an upstream that runs studio.py."""
    port = free_port()
    with listening([sys.executable, HERE / "studio.py", port], port) as url:
        yield {"url": url}


@pytest.fixture
def video(tmp_path: Path) -> str:
    """A video that no other test publishes."""
    return tmp_path.name


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def postgres() -> Iterator[str]:
    """The URL of an empty database."""
    server = os.environ.get("TIDEGATE_TEST_POSTGRES") or pytest.skip("needs PostgreSQL: see .ci/with-services")
    database = f"interop_{secrets.token_hex(4)}"
    subprocess.run(["psql", "-q", server, "-c", f"CREATE DATABASE {database}"], check=True)
    yield f"{server.rpartition('/')[0]}/{database}"
    subprocess.run(["psql", "-q", server, "-c", f"DROP DATABASE {database} WITH (FORCE)"], check=True)
