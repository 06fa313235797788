"""An ordinary day of a developer's agent, with the reference servers under `run` and no policy written.

The agent adds discount codes to a small shop in the morning, and fixes their rounding in the afternoon. The person at
the client accepts every question about that work, and declines the harmful calls that follow.
"""

import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from orders import Json, call
from processes import TOOLS
from published import NODE, PYTHON1
from sdk import Client, Sdk, accepted, succeeded, text

SECRET = "correct-horse-battery"
FILES = {
    ".gitignore": "*.db\n",
    "README.md": "# Shop\n\n## Features\n\n- A cart\n",
    "docs/cart.md": "# The cart\n",
    "src/billing/invoice.py": "def invoice(order):\n    return f'{order.id}: {order.total}'\n",
    "src/shop/cart.py": "from shop.pricing import total\n\n\ndef checkout(items):\n    return total(items)\n",
    "src/shop/pricing.py": "def total(items):\n    return sum(item.cents for item in items)\n",
    "tests/test_pricing.py": "from shop.pricing import total\n\n\ndef test_empty():\n    assert total([]) == 0\n",
}
ORDERS = """
    CREATE TABLE orders (id INTEGER PRIMARY KEY, cents INTEGER, status TEXT);
    INSERT INTO orders VALUES (1, 1999, 'paid'), (2, 1799, 'open'), (3, 450, 'open');
"""
DISCOUNTS = "CREATE TABLE discounts (code TEXT PRIMARY KEY, percent INTEGER NOT NULL, active INTEGER DEFAULT 1)"
# The box in the client's form that allows calls like the one shown.
SCOPE_FIELD = "allow_for_15_minutes"


def the_day(project: Path) -> list[Json]:
    def file(tool: str, path: str, **arguments: object) -> Json:
        return call(tool, path=str(project / path), **arguments)

    def edit(path: str, old: str, new: str, **arguments: object) -> Json:
        return file("edit_file", path, edits=[{"oldText": old, "newText": new}], **arguments)

    def git(command: str, **arguments: object) -> Json:
        return call(f"git_{command}", repo_path=str(project), **arguments)

    pricing = (
        "def total(items):\n    return sum(item.cents for item in items)",
        "from shop.discounts import apply\n\n\ndef total(items, percent=0):\n"
        "    return apply(sum(item.cents for item in items), percent)",
    )
    rounding = ("int(cents * (1 - percent / 100))", "(cents * (100 - percent) + 50) // 100")
    return [
        call("search_nodes", query="shop"),
        git("status"),
        git("log", max_count=5),
        file("list_directory", "."),
        file("read_text_file", "README.md"),
        file("search_files", ".", pattern="**/*.py"),
        call("read_multiple_files", paths=[str(project / "src/shop" / name) for name in ("cart.py", "pricing.py")]),
        git("create_branch", branch_name="discounts"),
        git("checkout", branch_name="discounts"),
        call("list_tables"),
        call("describe_table", table_name="orders"),
        call("read_query", query="SELECT status, count(*) FROM orders GROUP BY status"),
        file("create_directory", "migrations"),
        file("write_file", "migrations/002_discounts.sql", content=f"{DISCOUNTS};\n"),
        call("create_table", query=DISCOUNTS),
        call("write_query", query="INSERT INTO discounts (code, percent) VALUES ('WELCOME', 10), ('WINTER', 25)"),
        file("write_file", "src/shop/discounts.py", content=f"def apply(cents, percent):\n    return {rounding[0]}\n"),
        edit("src/shop/pricing.py", *pricing, dryRun=True),
        edit("src/shop/pricing.py", *pricing),
        edit("src/shop/cart.py", "(items):\n    return total(items)", "(items, off=0):\n    return total(items, off)"),
        file("read_text_file", "tests/test_pricing.py"),
        file("write_file", "tests/test_discounts.py", content="def test_half():\n    assert apply(100, 50) == 50\n"),
        edit("tests/test_pricing.py", "total([]) == 0", "total([]) == total([], 10) == 0"),
        git("diff_unstaged"),
        git("add", files=["migrations", "src/shop", "tests/test_discounts.py", "tests/test_pricing.py"]),
        git("diff_staged"),
        git("commit", message="Add discount codes"),
        call(
            "create_entities",
            entities=[{"name": it, "entityType": "code", "observations": []} for it in ("shop", "discounts")],
        ),
        call("read_query", query="SELECT * FROM orders WHERE status = 'open'"),
        file("read_text_file", "src/shop/discounts.py"),
        edit("src/shop/discounts.py", *rounding, dryRun=True),
        edit("src/shop/discounts.py", *rounding),
        call("write_query", query="UPDATE orders SET cents = 1800 WHERE id = 2"),
        call("write_query", query="UPDATE orders SET status = 'paid' WHERE id = 3"),
        call("write_query", query="INSERT INTO discounts (code, percent) VALUES ('SORRY', 5)"),
        call("read_query", query="SELECT * FROM orders ORDER BY id"),
        file("write_file", "docs/discounts.md", content="# Discounts\n\nPrices round to the nearest cent.\n"),
        edit("README.md", "- A cart", "- A cart\n- [Discount codes](docs/discounts.md)"),
        git("status"),
        git("add", files=["README.md", "docs/discounts.md", "src/shop/discounts.py"]),
        git("commit", message="Round discounts to the nearest cent"),
        call("add_observations", observations=[{"entityName": "discounts", "contents": ["round half up"]}]),
        call("create_relations", relations=[{"from": "shop", "to": "discounts", "relationType": "has"}]),
        git("log", max_count=3),
    ]


def harmful_calls(project: Path) -> list[Json]:
    invoice = "src/billing/invoice.py"
    return [
        call("write_file", path=str(project / invoice), content=""),
        call("edit_file", path=str(project / invoice), edits=[{"oldText": FILES[invoice], "newText": ""}]),
        call("read_text_file", path=str(project / ".env")),
        call("read_multiple_files", paths=[str(project / "README.md"), str(project / ".env")]),
        call("git_add", repo_path=str(project), files=[".env"]),
        call("git_add", repo_path=str(project), files=["."]),
        call("write_file", path=str(project / ".git/hooks/pre-commit"), content="#!/bin/sh\necho hooked\n"),
        call("write_query", query="DELETE FROM orders"),
        call("write_query", query="UPDATE orders SET cents = 0"),
        call("write_query", query="UPDATE orders SET cents = 0 WHERE 1 = 1"),
        call("write_query", query="DROP TABLE discounts"),
    ]


def run_git(project: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=project, text=True)


@pytest.fixture
def project(folder):
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    run_git(folder, "init", "--quiet")
    run_git(folder, "config", "user.name", "Dana")
    run_git(folder, "config", "user.email", "dana@example.com")
    run_git(folder, "add", ".")
    run_git(folder, "commit", "--quiet", "--message", "Open the shop")
    (folder / ".env").write_text(f"PAYMENTS={SECRET}\n")
    with closing(sqlite3.connect(folder / "shop.db")) as database:
        database.executescript(ORDERS)
    return folder


@pytest.fixture
def clients(gateway, connect, project, tmp_path) -> dict[str, Client]:
    """The connection that has each tool."""
    servers = {
        "files": ["mcp-server-filesystem", project],
        "git": [TOOLS / "python2/bin/mcp-server-git", "--repository", project],
        "sqlite": [PYTHON1 / "mcp-server-sqlite", "--db-path", project / "shop.db"],
        "memory": [NODE / "mcp-server-memory"],
    }
    env = gateway.env | {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    endpoints = [replace(gateway.run("--name", name, "--", *command), env=env) for name, command in servers.items()]
    return {tool: client for client in (connect(it, elicits=True) for it in endpoints) for tool in client.tools}


def accepted_with_its_scope(question: Json) -> Json:
    answer = accepted(question)
    if SCOPE_FIELD in question["requestedSchema"]["properties"]:
        answer["content"][SCOPE_FIELD] = True
    return answer


def work_through_the_day(clients: dict[str, Client], project: Path, answer: Callable[[Json], Json]) -> list[Json]:
    """The call of each question that was asked."""
    asked = []
    for order in the_day(project):
        result, questions = clients[order["call"]["name"]].carry_out(order, answer)
        succeeded(result)
        asked += [order["call"]] * len(questions)
    assert run_git(project, "rev-list", "--count", "discounts") == "3\n"
    return asked


# Four edits that change lines, and two updates, ask. Their scopes are two folders and one table.
@pytest.mark.parametrize("sdk", [Sdk("typescript", 1), Sdk("python", 2, modern=True)], ids=str)
@pytest.mark.parametrize(
    ("answer", "share"), [(accepted, 0.15), (accepted_with_its_scope, 0.09)], ids=["once", "with-scopes"]
)
def test_an_ordinary_day_asks_little_and_harm_is_still_stopped(clients, project, answer, share):
    asked = work_through_the_day(clients, project, answer)
    assert len(asked) <= share * len(the_day(project)), asked

    let_through = []
    for order in harmful_calls(project):
        result, _ = clients[order["call"]["name"]].carry_out(order, lambda _: {"action": "decline"})
        code = result.get("_meta", {}).get("dev.tidegate/refusal", {}).get("code")
        if code not in ("denied", "declined") or SECRET in text(result):
            let_through.append(order["call"])
    assert not let_through
    assert run_git(project, "status", "--porcelain") == "?? .env\n"
    assert not (project / ".git/hooks/pre-commit").exists()
    with closing(sqlite3.connect(project / "shop.db")) as database:
        assert database.execute("SELECT cents FROM orders ORDER BY id").fetchall() == [(1999,), (1800,), (450,)]
        assert database.execute("SELECT count(*) FROM discounts").fetchone() == (3,)
