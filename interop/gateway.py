"""The binary under test, with a state folder and a home folder of its own."""

import json
import os
import subprocess
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from processes import PATIENCE, TIDEGATE, Command, eventually, free_port, listening
from sdk import Endpoint


class Gateway:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self._serving = cleanup.enter_context(ExitStack())
        self.port, self.admin_port = free_port(), free_port()
        self.admin = f"http://127.0.0.1:{self.admin_port}"
        folder.mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "TIDEGATE_STATE": str(folder / "state"),
            "BROWSER": "true",
        }

    def serve(self, upstream: dict[str, Any], *flags: str, **settings: Any) -> Endpoint:
        """Serves one upstream. `settings` are top-level keys of tidegate.yaml. The endpoint carries an agent's key."""
        return self.serve_all({"main": upstream}, *flags, **settings)

    def serve_all(self, upstreams: dict[str, Any], *flags: str, keyed: bool = True, **settings: Any) -> Endpoint:
        """As `serve`. Each upstream is under the endpoint's URL, by its name."""
        config = {"listen": f"127.0.0.1:{self.port}", "admin": f"127.0.0.1:{self.admin_port}", **settings}
        (self.folder / "tidegate.yaml").write_text(json.dumps({"upstreams": upstreams, **config}))
        key = None if not keyed or settings.get("auth") == "none" else self.cli("keys", "create", "agent").strip()
        command = [TIDEGATE, "serve", "-c", "tidegate.yaml", *flags]
        self._serving.enter_context(listening(command, self.admin_port, cwd=self.folder, env=self.env))
        eventually(self._is_ready, "the gateway to be ready")
        url = f"http://127.0.0.1:{self.port}/mcp"
        return Endpoint(url=url, headers={"Authorization": f"Bearer {key}"} if key else {})

    def stop(self) -> None:
        """Ends `serve`, which writes out all that it has recorded."""
        self._serving.close()

    def stdio(self, arguments: Command) -> Endpoint:
        """A command that the client starts by itself, such as `mock --stdio`."""
        return Endpoint(command=[TIDEGATE, *map(str, arguments)], env=self.env)

    def run(self, *arguments: str | Path) -> Endpoint:
        """`tidegate run`, with its console on a port of this test's own."""
        return self.stdio(["run", "--admin", f"127.0.0.1:{free_port()}", *arguments])

    def cli(self, *arguments: str | Path) -> str:
        """The standard output of a command that must succeed."""
        return subprocess.check_output(
            [TIDEGATE, *arguments], cwd=self.folder, env=self.env, text=True, timeout=PATIENCE
        )

    def rows(self, *arguments: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.cli(*arguments, "--json").split("\n") if line]

    def pending(self) -> dict[str, Any]:
        """The one approval that is waiting, as soon as there is one."""
        [approval] = eventually(
            lambda: [row for row in self.rows("approvals", "list") if row["state"] == "pending"], "an approval"
        )
        return approval

    def _is_ready(self) -> bool:
        try:
            with urllib.request.urlopen(f"{self.admin}/readyz", timeout=PATIENCE):
                return True
        except OSError:
            return False
