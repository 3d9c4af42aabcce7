"""Type-checks the examples of each release, unchanged, against today's library.

Usage: cargo check --message-format json | released_examples.py

It calls rustc on the metadata that cargo names, so nothing else is compiled or linked. Warnings pass,
since a later release may deprecate what an example uses.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from checks import RELEASED, require


def library_flags() -> list[str]:
    libraries = [
        Path(message["filenames"][0])
        for message in map(json.loads, sys.stdin)
        if message["reason"] == "compiler-artifact"
        and (message["target"]["name"], message["target"]["kind"]) == ("bundleflow", ["lib"])
        and not message["profile"]["test"]
    ]
    require(len(libraries) == 1, "cargo has checked the library")
    return [f"--extern=bundleflow={libraries[0]}", f"-Ldependency={libraries[0].parent}"]


def errors_in(code: str, flags: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = ["rustc", "-", "--edition=2024", "--emit=metadata", f"--out-dir={folder}", *flags]
        result = subprocess.run(command, input=code, text=True, capture_output=True, check=False)
    return result.stderr if result.returncode else ""


def main() -> None:
    flags = library_flags()
    missing = errors_in("use bundleflow::pipeline::Missing; fn main() {}", flags)
    require("no `Missing` in `pipeline`" in missing, "an example that uses a missing item fails")
    examples = sorted(RELEASED.glob("examples-*/*.rs"))
    require(examples, "there are released examples")
    for example in examples:
        errors = errors_in(example.read_text(), flags)
        print(errors, end="")
        require(not errors, f"{example.relative_to(RELEASED)} compiles")


if __name__ == "__main__":
    main()
