"""SmolLM2 on llama.cpp."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.processes import CACHE, HOST, Server, SetupError, free_port, make_venv, run, serve
from benchmarks.harness.report import progress

NAME = "SmolLM2-360M-Instruct"
CONTEXT_WINDOW = 4096
_HERE = Path(__file__).parent
_FOLDER = CACHE / "demo"


@contextlib.contextmanager
def start(folder: Path, *, stock_template: bool) -> Iterator[Server]:
    port = free_port()
    # Inference threads spin while they wait for each other, so they must not outnumber the free cores.
    threads = str(min(4, max(1, (os.cpu_count() or 1) // 2)))
    command = [_program(), "--model", _weights(), "--alias", NAME, "--host", HOST, "--port", str(port)]
    command += ["--ctx-size", str(CONTEXT_WINDOW), "--parallel", "1", "--threads", threads, "--jinja"]
    if not stock_template:
        command += ["--chat-template-file", _HERE / "tools.jinja"]
    env = {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    with serve(command, port, folder, ready_path="/health", env=env) as server:
        yield server


def _program() -> str | Path:
    prefix = _FOLDER / "llama.cpp"
    if found := shutil.which("llama-server", path=prefix / "bin") or shutil.which("llama-server"):
        return found
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        raise SetupError(
            "The demo needs llama.cpp. Put its llama-server on PATH (`brew install llama.cpp`), "
            "or install micromamba, with which the demo fetches it."
        )
    progress(f"Installing llama.cpp in {prefix}")
    channel = ("--override-channels", "--channel", "conda-forge")
    run(conda, "create", "--yes", "--prefix", prefix, *channel, "llama.cpp=9222=cpu*")
    return prefix / "bin/llama-server"


def _weights() -> Path:
    file = _FOLDER / f"{NAME}.gguf"
    if not file.exists():
        progress(f"Downloading {NAME} (720 MB) from Hugging Face and converting it to {file}")
        tools = make_venv(_FOLDER / "convert", "gguf==0.19.0", "huggingface-hub", "numpy")
        run(tools / "python", _HERE / "convert.py", f"HuggingFaceTB/{NAME}", file)
        shutil.rmtree(tools.parent)
    return file
