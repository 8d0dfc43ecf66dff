"""The GitHub action's check. Its exit status is that of `fidelity check`."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

FILES = {"markdown": "summary.md", "junit": "junit.xml", "json": "run.json"}


def main() -> int:
    words, out = (
        shlex.split(os.environ.get("ARGS", "")),
        Path(os.environ["RUNNER_TEMP"], "fidelity"),
    )
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--ledger")
    parser.add_argument("--failures", type=Path, default="failures")
    for name, file in FILES.items():
        parser.add_argument(f"--{name}", type=Path, default=out / file)
    asked = parser.parse_known_args(words)[0]
    files: dict[str, Path] = {name: getattr(asked, name) for name in FILES}

    status = subprocess.call(
        ["fidelity", "check", *(f"--{k}={v}" for k, v in files.items()), *words]
    )
    if files["markdown"].exists():
        with Path(os.environ["GITHUB_STEP_SUMMARY"]).open("ab") as summary:
            summary.write(files["markdown"].read_bytes())
    for name, written in files.items():
        if written.exists() and written.parent != out:
            shutil.copy(written, out / FILES[name])
    if asked.failures.is_dir():
        shutil.copytree(asked.failures, out / "failures")
    report = ["fidelity", "report", f"--out={out / 'site'}", str(files["json"])]
    if status in (0, 1) and subprocess.call(
        report + [f"--ledger={asked.ledger}"] * bool(asked.ledger)
    ):
        print("::warning::The site could not be written")
    return status


if __name__ == "__main__":
    sys.exit(main())
