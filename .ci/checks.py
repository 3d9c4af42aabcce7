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


def built_shim(name: str, folder: Path, real: Path) -> dict[str, str]:
    """Builds a library of .ci/shims over the `real` one, and returns the environment that selects it."""
    library = folder / f"{name}.so"
    flags = "--edition 2024 --crate-type cdylib -D warnings -D clippy::undocumented_unsafe_blocks"
    link = f"-Clink-args=-Wl,--no-as-needed,{real},-rpath,{real.parent}"
    output_of("clippy-driver", *flags.split(), link, ROOT / f".ci/shims/{name}.rs", "-o", library)
    return {f"BUNDLEFLOW_{name.upper()}_LIBRARY": str(library)}
