"""Checks that no dependency ships unoptimised by accident.

A release build leaves dependencies at opt-level 0 unless [profile.release.package] names them. So
each crate that is linked into the program must be named there, or be in one of the lists of
[package.metadata.unoptimised], or be reached only through a crate of those lists.
"""

import re
import tomllib
from collections import defaultdict

from checks import ROOT, output_of, require

# Some crates exist on one architecture only, so the lists are those of this one.
TARGET = "x86_64-unknown-linux-gnu"
PACKAGE = "bundleflow"
OF_THE_BINDING = {"bundleflow-python", "numpy", "pyo3"}

Graph = dict[str, set[str]]


def linked_crates() -> Graph:
    flags = f"--locked --all-features --target {TARGET} --edges normal,no-proc-macro --prefix depth"
    tree = output_of("cargo", "tree", "--manifest-path", ROOT / "Cargo.toml", *flags.split())
    graph: Graph = defaultdict(set)
    ancestors: list[str] = []
    for depth, name in re.findall(r"^(\d+)(\S+)", tree, re.MULTILINE):
        ancestors[int(depth) :] = [name]
        if len(ancestors) > 1:
            graph[ancestors[-2]].add(name)
    return graph


def problems(graph: Graph, levelled: set[str], deliberate: set[str]) -> list[str]:
    routes = {PACKAGE: PACKAGE}
    pending = [PACKAGE]
    while pending:
        crate = pending.pop(0)
        for dependency in sorted(graph.get(crate, set()) - routes.keys()):
            routes[dependency] = f"{routes[crate]} > {dependency}"
            if dependency not in deliberate:
                pending.append(dependency)
    linked = set().union(*graph.values())
    forgotten = routes.keys() - levelled - deliberate - {PACKAGE}
    return [
        *(f"{name} is in neither list: {routes[name]}" for name in sorted(forgotten)),
        *(f"{name} has a level, but is not linked" for name in sorted(levelled - linked)),
        *(
            f"{name} is listed as unoptimised, needlessly"
            for name in sorted(deliberate - {*routes})
        ),
    ]


def self_test() -> None:
    graph = {PACKAGE: {"png", "clap"}, "png": {"zlib"}, "clap": {"zlib", "colours"}}
    for levelled, deliberate, expected in [
        ("png zlib", "clap", []),
        ("png", "clap", ["zlib is in neither list: bundleflow > png > zlib"]),
        ("png zlib gone", "clap", ["gone has a level, but is not linked"]),
        ("png zlib", "clap colours", ["colours is listed as unoptimised, needlessly"]),
    ]:
        found = problems(graph, {*levelled.split()}, {*deliberate.split()})
        require(found == expected, f"a made-up tree gives {expected}")


def main() -> None:
    self_test()
    manifest = tomllib.loads((ROOT / "Cargo.toml").read_text())
    levelled = manifest["profile"]["release"]["package"].keys() - {"*", PACKAGE} - OF_THE_BINDING
    deliberate = set().union(*manifest["package"]["metadata"]["unoptimised"].values())
    found = problems(linked_crates(), levelled, deliberate)
    for line in found:
        print(line)
    require(not found, "every linked crate is optimised, or deliberately not")


if __name__ == "__main__":
    main()
