"""Turns rustdoc's JSON into lines that each state one fact about the public API.

Items go by their public paths, so moving a definition behind a re-export changes no line.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Json = Any

# Traits and types of any other crate are no part of the API.
API_CRATES = {"std", "core", "alloc", "serde", "serde_core", "nalgebra"}
# Users cannot depend on these.
IGNORED_TRAITS = {"Drop", "Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone"}
# Stands for a hidden or foreign type, whose name may change.
OUTSIDE = "(hidden)"


def tagged(value: Json) -> tuple[str, Json]:
    """Splits one of serde's enums into its variant and its content."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


def angled(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


class Api:
    def __init__(self, crate: Json, known_paths: set[str]) -> None:
        """An item with several paths is named by one of `known_paths`, if it has such a one."""
        self.crate = crate
        self.self_type = "Self"
        self.paths: dict[int, list[str]] = defaultdict(list)
        self.foreign_reexports: list[str] = []
        root = self.item(crate["root"])
        self.find_paths(root, "")
        for paths in self.paths.values():
            paths.sort(key=lambda path: (path not in known_paths, path))

    def item(self, number: int) -> Json:
        return self.crate["index"].get(str(number))

    def items(self, numbers: list[int | None]) -> list[Json]:
        return [item for n in numbers if n is not None and (item := self.item(n))]

    def find_paths(self, module: Json, prefix: str) -> None:
        for item in self.items(module["inner"]["module"]["items"]):
            name = item["name"]
            if reexport := item["inner"].get("use"):
                name = reexport["name"]
                item = self.item(reexport["id"])
                if not item or item["crate_id"] != 0:
                    if self.crate_of(reexport["id"]) in API_CRATES:
                        self.foreign_reexports.append(f"use {prefix}{name} = {reexport['source']}")
                    continue
                if reexport["is_glob"] and "module" in item["inner"]:
                    self.find_paths(item, prefix)
                    continue
            self.paths[item["id"]].append(prefix + name)
            if "module" in item["inner"]:
                self.find_paths(item, f"{prefix}{name}::")

    def crate_of(self, number: int) -> str:
        summary = self.crate["paths"].get(str(number))
        return summary["path"][0] if summary else ""

    def named(self, path: Json) -> str:
        number = path["id"]
        alias = (self.item(number) or {"inner": {}})["inner"].get("type_alias")
        if alias and not alias["generics"]["params"]:
            return self.type(alias["type"])
        if number in self.paths:
            return self.paths[number][0] + self.arguments(path["args"])
        if self.crate_of(number) not in API_CRATES:
            return OUTSIDE
        # Only the last segment, since other crates move their definitions too.
        name: str = self.crate["paths"][str(number)]["path"][-1]
        return name + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        if not arguments:
            return ""
        kind, inner = tagged(arguments)
        if kind == "parenthesized":
            return self.call(inner["inputs"], inner["output"])
        parts = []
        for kind, value in map(tagged, inner["args"]):
            if kind == "type":
                parts.append(self.type(value))
            elif value != "'_":
                parts.append(value["expr"] if kind == "const" else value)
        for constraint in inner["constraints"]:
            kind, value = tagged(constraint["binding"])
            bound = self.type(value["type"]) if kind == "equality" else self.bounds(value)
            parts.append(f"{constraint['name']} = {bound}")
        return angled(parts)

    def call(self, inputs: list[Json], output: Json) -> str:
        result = f" -> {self.type(output)}" if output else ""
        return f"({', '.join(map(self.type, inputs))}){result}"

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for kind, value in map(tagged, bounds):
            if kind == "trait_bound":
                maybe = "?" if value["modifier"] == "maybe" else ""
                parts.append(maybe + self.named(value["trait"]))
            elif kind == "outlives":
                parts.append(value)
            else:
                parts.append(f"use{angled([tagged(captured)[1] for captured in value])}")
        return " + ".join(sorted(parts))

    def type(self, type_: Json) -> str:
        kind, inner = tagged(type_)
        match kind:
            case "resolved_path":
                return self.named(inner)
            case "generic" | "primitive":
                return self.self_type if inner == "Self" else str(inner)
            case "tuple":
                return self.call(inner, None)
            case "slice":
                return f"[{self.type(inner)}]"
            case "array":
                return f"[{self.type(inner['type'])}; {inner['len']}]"
            case "borrowed_ref" | "raw_pointer":
                sigil = "&" if kind == "borrowed_ref" else "*"
                lifetime = f"{inner['lifetime']} " if inner.get("lifetime") else ""
                return f"{sigil}{lifetime}{'mut ' * inner['is_mutable']}{self.type(inner['type'])}"
            case "impl_trait":
                return f"impl {self.bounds(inner)}"
            case "dyn_trait":
                traits = sorted(self.named(bound["trait"]) for bound in inner["traits"])
                return "dyn " + " + ".join(filter(None, [*traits, inner["lifetime"]]))
            case "function_pointer":
                return "fn" + self.signature(inner["sig"])
            case "qualified_path":
                return f"{self.type(inner['self_type'])}::{inner['name']}"
        raise ValueError(f"rustdoc has a new kind of type: {kind}")

    def signature(self, signature: Json) -> str:
        inputs = signature["inputs"]
        call = self.call([type_ for _, type_ in inputs], signature["output"])
        return call.replace("(", "(self: ", 1) if inputs and inputs[0][0] == "self" else call

    def generics(self, generics: Json) -> str:
        """Parameters, then bounds, wherever those were written."""
        names = []
        bounds: dict[str, list[Json]] = defaultdict(list)
        for parameter in generics["params"]:
            kind, inner = tagged(parameter["kind"])
            if not inner.get("is_synthetic") and kind != "lifetime":
                names.append(parameter["name"])
                bounds[parameter["name"]] += inner.get("bounds", [])
        for kind, inner in map(tagged, generics["where_predicates"]):
            if kind == "bound_predicate":
                bounds[self.type(inner["type"])] += inner["bounds"]
        bounded = [f"{name}: {self.bounds(own)}" for name, own in sorted(bounds.items()) if own]
        return angled([name for name in names if not bounds[name]] + bounded)

    def fields(self, owner: Json, shape: Json, path: str) -> Iterator[str]:
        """The fields of a struct or a variant, and whether users can write it as a literal."""
        _, inner = tagged(shape)
        is_braced = isinstance(inner, dict)
        numbers = inner["fields"] if is_braced else inner or []
        fields = self.items(numbers)
        for field in fields:
            yield f"field {path}.{field['name']}: {self.type(field['inner']['struct_field'])}"
        has_private = inner["has_stripped_fields"] if is_braced else len(fields) < len(numbers)
        if not has_private and "non_exhaustive" not in owner["attrs"]:
            names = ", ".join(sorted(field["name"] for field in fields))
            yield f"exhaustive {path}" + (f" {{ {names} }}" if inner is not None else "")

    def facts_of(self, item: Json, path: str) -> Iterator[str]:
        kind, inner = tagged(item["inner"])
        match kind:
            case "function":
                words = [word for word in ("unsafe", "async") if inner["header"][f"is_{word}"]]
                signature = self.generics(inner["generics"]) + self.signature(inner["sig"])
                yield " ".join([f"fn {path}{signature}", *words])
                if inner["header"]["is_const"]:
                    yield f"const-fn {path}"
            case "constant" | "assoc_const" | "static":
                yield f"{'static' if kind == 'static' else 'const'} {path}: {self.type(inner['type'])}"
            case "type_alias" | "assoc_type":
                value = self.type(inner["type"]) if inner["type"] else self.bounds(inner["bounds"])
                yield f"type {path}{self.generics(inner['generics'])} = {value}"
            case "struct":
                yield f"struct {path}{self.generics(inner['generics'])}"
                yield from self.fields(item, inner["kind"], path)
            case "enum":
                yield f"enum {path}{self.generics(inner['generics'])}"
                variants = self.items(inner["variants"])
                for variant in variants:
                    yield from self.facts_of(variant, f"{path}::{variant['name']}")
                if "non_exhaustive" not in item["attrs"] and not inner["has_stripped_variants"]:
                    yield f"exhaustive {path} = {' | '.join(v['name'] for v in variants)}"
            case "variant":
                yield f"variant {path}"
                yield from self.fields(item, inner["kind"], path)
            case "trait":
                yield from self.facts_of_trait(inner, path)
            case _:
                yield f"{kind} {path}"
        if kind in ("struct", "enum"):
            for block in self.items(inner["impls"]):
                if not block["inner"]["impl"]["trait"]:
                    yield from self.facts_of_methods(block["inner"]["impl"], path)

    def facts_of_trait(self, trait: Json, path: str) -> Iterator[str]:
        supertraits = f": {self.bounds(trait['bounds'])}" if trait["bounds"] else ""
        yield f"trait {path}{self.generics(trait['generics'])}{supertraits}"
        if trait["is_dyn_compatible"]:
            yield f"dyn {path}"
        for member in self.items(trait["items"]):
            yield from self.facts_of(member, f"{path}::{member['name']}")
            kind, inner = tagged(member["inner"])
            default = {"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]
            if not inner[default]:
                yield f"required {path}::{member['name']}"

    def facts_of_methods(self, block: Json, path: str) -> list[str]:
        self.self_type = self.type(block["for"])
        bounds = self.generics(block["generics"])
        facts = [
            fact + (f" for {bounds}" if bounds else "")
            for member in self.items(block["items"])
            for fact in self.facts_of(member, f"{path}::{member['name']}")
        ]
        self.self_type = "Self"
        return facts

    def trait_impls(self) -> Iterator[str]:
        for item in self.crate["index"].values():
            block = item["inner"].get("impl")
            if not block or not block["trait"] or block["blanket_impl"] or block["is_negative"]:
                continue
            trait = self.named(block["trait"])
            types = [
                f"{member['name']} = {self.type(member['inner']['assoc_type']['type'])}"
                for member in self.items(block["items"])
                if "assoc_type" in member["inner"]
            ]
            fact = f"impl {self.type(block['for'])}: {trait}{angled(types)}"
            if bounds := self.generics(block["generics"]):
                fact += f" for {bounds}"
            is_ours = item["crate_id"] == 0
            if is_ours and trait not in IGNORED_TRAITS and OUTSIDE not in fact:
                yield fact

    def facts(self) -> set[str]:
        facts = {*self.foreign_reexports, *self.trait_impls()}
        for number, (first, *others) in self.paths.items():
            facts.update(self.facts_of(self.item(number), first))
            facts.add(f"path {first}")
            facts.update(f"path {other} = {first}" for other in others)
        return facts
