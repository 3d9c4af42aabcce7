"""Checks that the program keeps the commands, flags, setting keys and outputs of each release.

Usage: released_program.py BINARY | --print BINARY

Each line of tests/released/program-*.txt is a fact, which is looked for again by running BINARY.
"""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from checks import RELEASED, require

# No help shows these spellings, so a new snapshot has to be told of them.
UNLISTED_FLAGS = {"--color-topic", "--localise-only", "--realtime", "--speed"}
UNLISTED_VALUES = {("flow", "--method"): {"patchmatch"}}

JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


class Program:
    def __init__(self, binary: Path, folder: Path) -> None:
        self.binary = binary
        self.folder = folder

    def attempt(self, *words: str | Path) -> subprocess.CompletedProcess[str]:
        command = [self.binary, *words]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def run(self, line: str) -> str:
        result = self.attempt(*line.split())
        if result.returncode:
            require(False, f"`bundleflow {line}` succeeds: {result.stderr}")
        return result.stdout

    def parse(self, *words: str) -> str:
        """The parser's complaint, if any. `--help` stops the command, even if one is taken as a value."""
        return self.attempt(*words, "--help", "--help").stderr


def listed_values(text: str) -> set[str]:
    listed = re.search(r"\[possible values: (.*?)\]", text)
    return set(listed[1].split(", ")) if listed else set()


def flag_facts(program: Program, command: str, flag: str, released: list[str]) -> Iterator[str]:
    start = f"{command} {flag}".strip()
    complaint = program.parse(*start.split())
    takes = re.match(r"error: (a value is required|invalid value '--help') for '(.*?)'", complaint)
    if complaint and not takes:
        return
    yield f"flag {start} takes {takes[2].count('<') if takes else 0}"
    values = listed_values(complaint) | UNLISTED_VALUES.get((command, flag), set())
    for value in sorted(values | words_after(f"value {start} ", released)):
        if not program.parse(command, flag, value):
            yield f"value {start} {value}"


def words_after(prefix: str, facts: list[str]) -> set[str]:
    return {fact.removeprefix(prefix).split()[0] for fact in facts if fact.startswith(prefix)}


def command_facts(program: Program, released: list[str]) -> Iterator[str]:
    """Tries what the help lists, and also what was released, which may since have been hidden."""
    for flag in ("-h", "--help", "-V", "--version"):
        yield from flag_facts(program, "", flag, released)
    listing = program.run("-h").partition("Commands:")[2].partition("Options:")[0]
    commands = set(re.findall(r"^  (\S+)", listing, re.MULTILINE)) - {"help"}
    for command in sorted(commands | words_after("command ", released)):
        if program.parse(command):
            continue
        yield f"command {command}"
        help_text = program.run(f"{command} -h")
        usage = help_text.partition("Usage: ")[2].splitlines()[0].replace("[OPTIONS]", "")
        required_flags = re.findall(r"(--\S+) <\S+>", usage)
        arguments = re.findall(r"[<\[]\S+", re.sub(r"--\S+ <\S+>", "", usage))
        required = [argument for argument in arguments if argument.startswith("<")]
        yield " and ".join([f"needs {command} {len(required)} arguments", *required_flags])
        yield from (f"argument {command} {number + 1}" for number in range(len(arguments)))
        if arguments:
            choices = listed_values(help_text.partition("Arguments:")[2].partition("Options:")[0])
            yield from (f"choice {command} {choice}" for choice in sorted(choices))
        listed = re.findall(r"^ +(?:(-\w), )?(--[\w-]+)", help_text, re.MULTILINE)
        flags = {flag for pair in listed for flag in pair if flag} | UNLISTED_FLAGS
        for flag in sorted(flags | words_after(f"flag {command} ", released)):
            yield from flag_facts(program, command, flag, released)


def setting_facts(program: Program, released: list[str]) -> Iterator[str]:
    """Each key must still be read, with its released default. A retired one is."""
    assignments = [fact.split(" ", 1)[1] for fact in released if fact.startswith("setting ")]
    if not released:
        tables = tomllib.loads(program.run("config"))
        assignments = [
            f"{name}.{key} = {json.dumps(value)}"
            for name, table in tables.items()
            for key, value in table.items()
        ]
    for assignment in assignments:
        (program.folder / "one.toml").write_text(assignment)
        result = program.attempt("info", RELEASED / "folder-0.1", "--config", "one.toml")
        if result.returncode == 0:
            yield f"setting {assignment}"


def json_facts(prefix: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            # A key that is a number is data.
            yield from json_facts(f"{prefix}.{'N' if key.isdigit() else key}", inner)
    elif isinstance(value, list):
        yield f"{prefix} is a list"
        for inner in value:
            yield from json_facts(f"{prefix}[]", inner)
    else:
        yield prefix
        if value is not None:
            yield f"{prefix} is a {JSON_TYPES[type(value)]}"


def output_facts(program: Program) -> Iterator[str]:
    scene = "--scene room --size 160x120"
    program.run(f"synth synth {scene} --frames 20 --truth")
    program.run(f"synth synth-stereo {scene} --frames 1 --stereo")
    program.run("convert synth convert")
    program.run("replay synth --out replay --headless --backend cpu --save-masks")
    program.run("export replay --voxel 0.05")
    names = sorted(path.name for path in (program.folder / "synth/rgb").iterdir())[:2]
    pair = " ".join(f"synth/rgb/{name} synth/depth/{name}" for name in names)
    camera = "--intrinsics 131.25,131.25,79.5,59.5 --depth-scale 5000"
    program.run(f"scene-flow {pair} --out scene-flow {camera} --backend cpu")
    for path in sorted(program.folder.glob("*/**/*.*")):
        numbered = re.sub(r"^[\d.]+\.", "N.", path.name)
        yield f"file {path.with_name(numbered).relative_to(program.folder)}"

    columns = (program.folder / "replay/frames.csv").read_text().splitlines()[0].split(",")
    yield from (f"column frames.csv {number + 1} {name}" for number, name in enumerate(columns))

    # A recording with a gap, which `info` describes.
    listing = program.folder / "convert/rgb.txt"
    rows = listing.read_text().splitlines()
    listing.write_text("\n".join(rows[:-8] + rows[-4:]))
    documents = {
        "report.json": (program.folder / "replay/report.json").read_text(),
        "info": program.run("info convert --json"),
        "info-of-mcap": program.attempt("info", RELEASED / "recording-0.1.mcap", "--json").stdout,
        "info-of-map": program.run("info replay --json"),
        "eval": program.run("eval replay synth --json"),
        "bench": program.run("bench synth --backend cpu --json"),
        "bench-long-run": program.run("bench --long-run 100 --size 160x120 --backend cpu --json"),
    }
    for name, text in documents.items():
        yield from json_facts(f"key {name} ", json.loads(text))


def observe(binary: Path, released: list[str]) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        program = Program(binary, Path(folder))
        facts = [
            *command_facts(program, released),
            *setting_facts(program, released),
            *output_facts(program),
        ]
    return list(dict.fromkeys(facts))


def lost(released: list[str], observed: list[str]) -> list[str]:
    return [fact for fact in released if fact not in observed]


def main(arguments: list[str]) -> None:
    binary = Path(arguments[-1]).resolve()
    if arguments[0] == "--print":
        print(*observe(binary, []), sep="\n")
        return
    snapshots = {path.name: path.read_text().splitlines() for path in RELEASED.glob("program-*")}
    require(snapshots, "there is a snapshot of the program")
    # As a self-test, these are looked for too, as if a release had had them.
    invented = [
        "command fly",
        "flag replay --fly takes 0",
        "flag replay --out takes 0",
        "value replay --backend abacus",
        "needs replay 0 arguments",
        "setting sift.wings = 2",
        "file replay/wings.txt",
        "column frames.csv 1 stamp",
        "key report.json .wings",
        "key eval .poses is a string",
    ]
    observed = observe(binary, [fact for facts in snapshots.values() for fact in facts] + invented)
    require(lost(invented, observed) == invented, "every invented fact is found to be false")
    for name, released in sorted(snapshots.items()):
        for fact in lost(released, observed):
            print(f"gone or changed: {fact}")
        require(not lost(released, observed), f"the {len(released)} facts of {name} hold")


if __name__ == "__main__":
    main(sys.argv[1:])
