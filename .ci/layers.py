"""Checks the layout of src/, tests aside. Usage: layers.py [FOLDER...] | layers.py --self-test

1. A top folder imports only from those above it in LAYERS.
2. The files and sub-folders of a folder import one another in no circle.
3. The SYNCHRONOUS folders use no thread, channel or clock, and in pipeline/ only runtime/ uses
   threads and channels.

An import counts against the file that defines the name. `mod` and `pub use` are not imports.
"""

import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from checks import ROOT, require
from rust_modules import Crates, Foreign, Item, RustPath

LAYERS = [
    "util",
    "geometry",
    "image",
    "eval",
    "optim",
    "gpu",
    "vision",
    "map",
    "estimator",
    "loop_closure",
    "tracking",
    "dense",
    "synth",
    "formats",
    "source",
    "pipeline",
    "output",
    "app",
]
SYNCHRONOUS = {"optim", "map", "estimator", "loop_closure", "tracking", "dense"}
CRATE_ROOTS = {"lib", "main"}


@dataclass(frozen=True, order=True)
class Import:
    file: Path
    defined_in: Path
    name: str


@dataclass(frozen=True, order=True)
class Finding:
    files: tuple[Path, ...]
    message: str


def module_path(file: Path) -> tuple[str, ...]:
    """Both a/b.rs and a/b/mod.rs give (a, b)."""
    return file.parent.parts if file.stem == "mod" else file.with_suffix("").parts


def describe(imports: list[Import]) -> str:
    names = defaultdict(list)
    for each in sorted(imports):
        names[each.file, each.defined_in].append(each.name)
    return "".join(f"\n    {a} -> {b}: {', '.join(each)}" for (a, b), each in names.items())


def upward_imports(imports: set[Import]) -> Iterator[Finding]:
    rank = {layer: index for index, layer in enumerate([*LAYERS, *CRATE_ROOTS])}
    wrong = defaultdict(list)
    for each in imports:
        user = module_path(each.file)[0]
        used = module_path(each.defined_in)[0]
        if user in LAYERS and rank[user] < rank.get(used, 0):
            wrong[each.file, used].append(each)
    for (file, used), group in wrong.items():
        yield Finding((file,), f"{file} imports from {used}, a later layer:{describe(group)}")


def reachable(edges: dict[tuple[str, str], list[Import]], start: str) -> set[str]:
    found: set[str] = set()
    pending = [start]
    while pending:
        node = pending.pop()
        successors = {b for a, b in edges if a == node} - found
        found |= successors
        pending += successors
    return found


def circles(imports: set[Import]) -> Iterator[Finding]:
    """Finds the strongly connected components among each folder's entries; its own file is ""."""
    graphs: dict[tuple[str, ...], dict[tuple[str, str], list[Import]]] = defaultdict(dict)
    for each in imports:
        user = (*module_path(each.file), "")
        used = (*module_path(each.defined_in), "")
        depth = next(i for i, (a, b) in enumerate(zip(user, used, strict=False)) if a != b)
        if depth > 0:
            graphs[user[:depth]].setdefault((user[depth], used[depth]), []).append(each)
    for folder, edges in graphs.items():
        reach = {a: reachable(edges, a) for a, _ in edges}
        components = {frozenset(b for b in reach[a] if a in reach.get(b, ())) for a in reach}
        for members in filter(None, components):
            inside = [each for pair, group in edges.items() if {*pair} <= members for each in group]
            names = ", ".join(sorted(member or "its own file" for member in members))
            yield Finding(
                tuple(sorted({each.file for each in inside})),
                f"{'/'.join(folder)} has a circle among {names}:{describe(inside)}",
            )


def forbidden(file: Path, path: RustPath) -> str | None:
    """Says why `file` may not use the foreign `path`, if it may not."""
    place = module_path(file)
    is_clock = bool({"Instant", "SystemTime"} & {*path})
    is_channel = "mpsc" in path or path[0].startswith("crossbeam")
    is_concurrent = is_channel or path[:2] == ("std", "thread")
    if place[0] in SYNCHRONOUS and (is_clock or is_concurrent):
        return f"{place[0]} owns no thread, channel or clock"
    if place[0] == "pipeline" and place[1:2] != ("runtime",) and is_concurrent:
        return "the pipeline's threads and channels belong in pipeline/runtime"
    return None


def check(src: Path) -> list[Finding]:
    crates = Crates(src, "bundleflow")
    imports = set()
    findings = set()
    misuses: dict[tuple[Path, str], set[str]] = defaultdict(set)
    for unparsed in crates.syntax_errors:
        file = unparsed.relative_to(src)
        findings.add(Finding((file,), f"{file} cannot be parsed"))
    for scope in crates.scopes:
        file = scope.file.relative_to(src)
        layer = module_path(file)[0]
        if layer not in (*LAYERS, *CRATE_ROOTS):
            findings.add(Finding((Path(layer),), f"{layer} is not among the LAYERS"))
        for path, line in scope.mentions:
            targets = crates.resolve(scope, path)
            if not targets and len(path) > 1:
                findings.add(Finding((file,), f"{file}:{line}: cannot resolve {'::'.join(path)}"))
            for target in targets:
                if isinstance(target, Item) and target.file != scope.file:
                    imports.add(Import(file, target.file.relative_to(src), target.name))
                elif isinstance(target, Foreign) and (rule := forbidden(file, target.path)):
                    misuses[file, rule].add("::".join(target.path))
    for (file, rule), names in misuses.items():
        findings.add(Finding((file,), f"{file} uses {', '.join(sorted(names))}, but {rule}"))
    return sorted({*findings, *upward_imports(imports), *circles(imports)})


def self_test() -> None:
    clean = {
        "lib.rs": 'mod util; mod map; mod pipeline; #[path = "app/bench.rs"] mod bench;',
        "main.rs": "mod app;",
        "util.rs": "pub use crate::pipeline::Late; pub fn early() {}",
        "map/mod.rs": "mod a; mod b; mod deep; pub use a::*; pub use b::{B as Renamed, make};",
        "map/a.rs": 'pub struct A; settings! { Made in "made" {} }',
        "map/b.rs": "use super::A; pub struct B; pub fn make() { crate::util::early() }",
        "map/deep/mod.rs": "mod c; pub use c::C;",
        "map/deep/c.rs": "pub struct C(crate::map::Made);",
        "pipeline/mod.rs": "mod runtime; pub struct Late(std::time::Instant);",
        "pipeline/runtime.rs": "use std::{sync::mpsc, thread};",
        "app/mod.rs": "mod ui; pub struct App;",
        "app/ui.rs": "use bundleflow::pipeline::Late;",
        "app/bench.rs": "use crate::pipeline::Late; pub struct Row;",
    }
    cases = [
        ("map/a.rs", "", None),
        ("map/a.rs", "#[cfg(test)] mod tests { use super::super::b::B; use std::thread; }", None),
        ("map/a.rs", "use super::*; fn f(make: u8) -> u8 { make }", None),
        ("map/a.rs", "use crate::util::Late;", "imports from pipeline"),
        ("map/a.rs", "fn f(_: crate::bench::Row) {}", "imports from app"),
        ("map/a.rs", "use super::{Renamed};", "map/a.rs -> map/b.rs: B"),
        ("map/a.rs", "use super::*; fn f() { make() }", "map/a.rs -> map/b.rs: make"),
        ("map/a.rs", "fn f() { assert!(super::b::make()); }", "map/a.rs -> map/b.rs: make"),
        ("map/a.rs", "use super::deep::{self}; type T = Vec<deep::C>;", "circle among a, deep"),
        ("map/a.rs", "#[cfg(not(test))] use super::b::B;", "circle among a, b"),
        ("app/ui.rs", "pub fn show(_: super::App) {}", None),
        ("map/mod.rs", "struct Own(A); mod inner { use super::Own; }", None),
        ("map/deep/mod.rs", "struct Own(C);|use super::Own;", "circle among c, its own file"),
        ("map/a.rs", "use std::{thread as t};", "map owns no thread"),
        ("map/a.rs", "fn f() { std::time::Instant::now(); }", "map owns no thread"),
        ("map/a.rs", "use std::time::*; type T = SystemTime;", "map owns no thread"),
        ("map/a.rs", "type T = std::sync::mpsc::Sender<u8>;", "map owns no thread"),
        ("pipeline/mod.rs", "use crossbeam::channel;", "belong in pipeline/runtime"),
        ("lib.rs", "mod stray;", "not among the LAYERS"),
        ("map/a.rs", "use super::b::Missing;", "cannot resolve super::b::Missing"),
        ("map/a.rs", "] ] ] fn\n( ( ] 1", "cannot be parsed"),
    ]
    for changed, addition, expected in cases:
        # What follows a bar goes to the child.
        own, _, childs = addition.partition("|")
        files = {"stray.rs": "", **clean, changed: f"{clean[changed]}\n{own}"}
        files["map/deep/c.rs"] += childs
        with tempfile.TemporaryDirectory() as folder:
            src = Path(folder).resolve()
            for name, code in files.items():
                (src / name).parent.mkdir(parents=True, exist_ok=True)
                (src / name).write_text(code)
            report = "\n".join(finding.message for finding in check(src))
        holds = expected in report if expected else not report
        require(holds, f"{addition!r} in {changed} gives {expected or 'no finding'}")


def main(arguments: list[str]) -> None:
    if arguments == ["--self-test"]:
        self_test()
        return
    src = ROOT / "src"
    folders = [Path(argument.removeprefix("src/")) for argument in arguments] or [Path()]
    for folder in folders:
        if not (src / folder).exists():
            sys.exit(f"error: there is no src/{folder}")
    findings = [
        finding
        for finding in check(src)
        if any(file.is_relative_to(folder) for file in finding.files for folder in folders)
    ]
    for finding in findings:
        print(finding.message)
    require(not findings, "imports follow the layers and form no circle, and threads stay in place")


if __name__ == "__main__":
    main(sys.argv[1:])
