"""Checks that the library keeps the API of each release, as tests/released/api-*.txt states it.

Usage: released_api.py RUSTDOC.json | --print RUSTDOC.json | --self-test
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from api_facts import Api, Json
from checks import RELEASED, require


def snapshot(crate: Json) -> list[str]:
    return sorted(Api(crate, set()).facts(), key=lambda fact: fact.split(" ", 1)[::-1])


def breaks(released: list[str], crate: Json) -> list[str]:
    known_paths = {fact.split()[1] for fact in released if fact.startswith("path ")}
    today = Api(crate, known_paths).facts()
    # A trait's item may gain a default, but none of a released trait may come to lack one.
    lost = [fact for fact in released if fact not in today and not fact.startswith("required ")]
    demanded = [
        fact
        for fact in sorted(today.difference(released))
        if fact.startswith("required ") and fact.split()[1].rpartition("::")[0] in known_paths
    ]
    return [f"gone or changed: {fact}" for fact in lost] + [f"newly {fact}" for fact in demanded]


def documented(code: str) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        rustdoc = Path(__file__).with_name("rustdoc-json")
        flags = ["--edition=2024", "--crate-name=toy", "--cap-lints=allow", f"--out-dir={folder}"]
        subprocess.run([rustdoc, "-", *flags], input=code, text=True, check=True)
        return json.loads(Path(folder, "toy.json").read_text())


def self_test() -> None:
    code = """
        pub mod shapes {
            #[derive(Clone)] pub struct Size { pub width: u32 }
            pub enum Side { Left }
            #[non_exhaustive] pub enum Fault { Torn }
            #[non_exhaustive] pub struct Report { pub size: Size }
            pub struct Engine(u8);
            impl Engine { pub const fn new(size: Size) -> Self { todo!() } }
            pub trait Source { fn next(&mut self); fn skip(&mut self) {} }
            pub fn open(name: &str) {}
        }
    """
    last = "pub fn open(name: &str) {}"
    cases = [
        (last, f"{last} }} pub use shapes::Size as A; mod empty {{", None),
        (last, "pub use crate::inner::*; } mod inner { pub fn open(other: &str) {}", None),
        ("Torn", "Torn, Late", None),
        ("pub size: Size", "pub size: Size, pub more: u8", None),
        ("fn next(&mut self);", "fn next(&mut self) {} fn more(&self) {}", None),
        (last, "", "fn shapes::open"),
        (last, f"#[doc(hidden)] {last}", "fn shapes::open"),
        ("name: &str", "name: String", "fn shapes::open(&str)"),
        ("const fn", "fn", "const-fn shapes::Engine::new"),
        ("pub size: Size", "size: Size", "field shapes::Report.size"),
        ("pub width: u32", "pub width: u32, height: u32", "exhaustive shapes::Size"),
        ("Left", "Left, Right", "exhaustive shapes::Side"),
        ("Torn", "Late", "variant shapes::Fault::Torn"),
        ("#[derive(Clone)]", "", "impl shapes::Size: Clone"),
        ("Engine(u8)", "Engine(*const u8)", "impl shapes::Engine: Send"),
        ("fn skip(&mut self) {}", "fn skip(&mut self);", "newly required shapes::Source::skip"),
    ]
    released = snapshot(documented(code))
    for old, new, expected in cases:
        report = "\n".join(breaks(released, documented(code.replace(old, new))))
        holds = old in code and (expected in report if expected else not report)
        require(holds, f"{new!r} in place of {old!r} gives {expected or 'no break'}")


def main(arguments: list[str]) -> None:
    if arguments == ["--self-test"]:
        self_test()
        return
    crate = json.loads(Path(arguments[-1]).read_text())
    if arguments[0] == "--print":
        print(*snapshot(crate), sep="\n")
        return
    snapshots = sorted(RELEASED.glob("api-*.txt"))
    require(snapshots, "there is a snapshot of the API")
    for path in snapshots:
        released = path.read_text().splitlines()
        found = breaks(released, crate)
        for line in found:
            print(line)
        require(not found, f"the {len(released)} facts of {path.name} hold")


if __name__ == "__main__":
    main(sys.argv[1:])
