"""What the other scripts share."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASED = ROOT / "tests/released"


def require(holds: object, claim: str) -> None:
    print(f"{'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        sys.exit(1)


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def built_shim(name: str, folder: Path) -> dict[str, str]:
    """Builds a library of .ci/shims in `folder`, and returns the environment that preloads it."""
    library = folder / f"{name}.so"
    flags = "--edition 2024 --crate-type cdylib -D warnings -D clippy::undocumented_unsafe_blocks"
    output_of("clippy-driver", *flags.split(), ROOT / f".ci/shims/{name}.rs", "-o", library)
    return {"LD_PRELOAD": str(library)}
