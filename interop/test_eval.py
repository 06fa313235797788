"""`tidegate eval` against llama.cpp with a very small model. This proves the protocol, and asserts no score."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from processes import HERE, TIDEGATE, TOOLS, eventually, free_port, listening

LIBRARIES = ["gguf==0.19.0", "huggingface_hub==2.9.0", "numpy==2.4.6"]


@pytest.fixture(scope="module")
def model_url() -> Iterator[str]:
    folder = TOOLS / "llama"
    weights = folder / "model.gguf"
    if not weights.exists():
        if not shutil.which("micromamba"):
            pytest.skip("micromamba is needed to install llama.cpp")
        shutil.rmtree(folder, ignore_errors=True)
        for command in [
            ["micromamba", "create", "-y", "-q", "-p", str(folder / "conda"), "-c", "conda-forge", "llama.cpp=*=cpu*"],
            [sys.executable, "-m", "venv", str(folder / "python")],
            [str(folder / "python/bin/pip"), "install", "--quiet", *LIBRARIES],
            [str(folder / "python/bin/python"), str(HERE / "tiny_model.py"), str(folder / "partial.gguf")],
        ]:
            subprocess.run(command, check=True)
        (folder / "partial.gguf").rename(weights)

    port = free_port()
    flags = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 1 --ctx-size 4096 --jinja --temp 0".split()
    with listening([folder / "conda/bin/llama-server", "--model", weights, *flags], port):
        url = f"http://127.0.0.1:{port}"

        def is_loaded() -> bool:
            with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                return True
            return False

        eventually(is_loaded, "the model to load")
        yield url


@pytest.mark.parametrize("api", ["openai", "anthropic"])
def test_a_real_model_server_takes_every_request_and_its_calls_are_scored(model_url, tmp_path, api):
    cases, junit = HERE.parent / "examples/studio.eval.yaml", tmp_path / "junit.xml"
    flags = f"--model {api}:tiny --model-url {model_url} --runs 1 --concurrency 1 --max-tokens 64 --json".split()
    done = subprocess.run(
        [TIDEGATE, "eval", str(cases), *flags, "--junit", str(junit), "--", TIDEGATE, "demo", "--stdio"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TIDEGATE_STATE": str(tmp_path / "state")},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 3), done.stderr
    *lines, total = map(json.loads, done.stdout.splitlines())
    print(total)
    runs = [run for line in lines for run in line["runs"]]
    # So small a model often rambles until it is cut off. No request may fail for another reason.
    assert [run for run in runs if "--max-tokens" not in run.get("incomplete", "--max-tokens")] == []
    assert any(run[turn]["tool"] for run in runs for turn in ("first", "then") if turn in run)
    assert total["usage"]["requests"] == len(runs)
    assert total["usage"]["input_tokens"] > 0
    assert len(ElementTree.parse(junit).findall(".//testcase")) == len(lines)
