"""Parses a crate's modules, and resolves each path in them to the file that defines it.

Test code is left out. Method calls are not resolved, since that needs types.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_rust
from tree_sitter import Language, Node, Parser

PARSER = Parser(Language(tree_sitter_rust.language()))
TEST_ONLY = re.compile(r"#!?\[(test|cfg\((all\((.*,)?)?test[,)].*)\]")
ITEM_KEYWORDS = {"struct", "enum", "union", "trait", "type", "fn", "const", "static"}
PATH_STARTS = {"identifier", "type_identifier", "crate", "super", "self", "metavariable"}
SCOPED = {"scoped_identifier", "scoped_type_identifier"}

RustPath = tuple[str, ...]


@dataclass(eq=False)
class Scope:
    """A module, or a block with names of its own."""

    file: Path
    parent: "Scope | None" = None
    is_block: bool = False
    modules: dict[str, list["Scope"]] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    aliases: dict[str, list[RustPath]] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    # Every path that the code names, with its line. A re-export is not among them.
    mentions: list[tuple[RustPath, int]] = field(default_factory=list)

    def module(self) -> "Scope":
        return self.parent.module() if self.is_block and self.parent else self

    def root(self) -> "Scope":
        return self.parent.root() if self.parent else self


@dataclass(frozen=True)
class Item:
    file: Path
    name: str


@dataclass(frozen=True)
class Foreign:
    """A path into another crate, or a name that no module defines, such as a local variable."""

    path: RustPath


Target = Scope | Item | Foreign


def text(node: Node | None) -> str:
    return node.text.decode() if node and node.text else ""


def segments(node: Node | None) -> RustPath:
    if node is None:
        return ()
    if node.type in SCOPED:
        return (*segments(node.child_by_field_name("path")), text(node.child_by_field_name("name")))
    if node.type == "generic_type":
        return segments(node.child_by_field_name("type"))
    return (text(node),)


def use_leaves(node: Node | None, prefix: RustPath = ()) -> Iterator[tuple[RustPath, str]]:
    """Flattens a `use` tree into paths and the names that they bind; a glob binds `*`."""
    if node is None or node.type.endswith("comment"):
        return
    if node.type == "use_list":
        for child in node.named_children:
            yield from use_leaves(child, prefix)
    elif node.type == "scoped_use_list":
        prefix += segments(node.child_by_field_name("path"))
        yield from use_leaves(node.child_by_field_name("list"), prefix)
    elif node.type == "use_wildcard":
        yield prefix + segments(node.named_child(0) if node.named_children else None), "*"
    elif node.type == "use_as_clause":
        for path, _ in use_leaves(node.child_by_field_name("path"), prefix):
            yield path, text(node.child_by_field_name("alias"))
    else:
        path = prefix if prefix and node.type == "self" else prefix + segments(node)
        yield path, path[-1]


def variables(node: Node, in_pattern: bool = False) -> Iterator[str]:
    """The lower-case names that patterns bind below `node`."""
    if in_pattern and node.type in ("identifier", "shorthand_field_identifier"):
        if text(node).islower():
            yield text(node)
    elif node.type not in SCOPED:
        for index, child in enumerate(node.children):
            role = node.field_name_for_child(index)
            binds = in_pattern or role == "pattern" or node.type == "closure_parameters"
            yield from variables(child, binds and role not in ("condition", "type"))


def loses_lines(node: Node) -> bool:
    """The grammar lacks a few forms, such as `&_`. An error within one line is harmless."""
    if node.is_error:
        return node.start_point[0] != node.end_point[0]
    return node.has_error and any(map(loses_lines, node.children))


class Crates:
    """The library and the binary of a package."""

    def __init__(self, src: Path, library: str) -> None:
        self.scopes: list[Scope] = []
        self.syntax_errors: list[Path] = []
        self.library_name = library
        self.library = self.read_file(src / "lib.rs", None, src)
        if (src / "main.rs").exists():
            self.read_file(src / "main.rs", None, src)

    def new_scope(self, file: Path, parent: Scope | None, is_block: bool = False) -> Scope:
        self.scopes.append(Scope(file, parent, is_block))
        return self.scopes[-1]

    def read_file(self, file: Path, parent: Scope | None, folder: Path) -> Scope:
        scope = self.new_scope(file, parent)
        tree = PARSER.parse(file.read_bytes()).root_node
        if loses_lines(tree):
            self.syntax_errors.append(file)
        self.read_children(tree, scope, folder, frozenset())
        return scope

    def read_children(self, node: Node, scope: Scope, folder: Path, local: frozenset[str]) -> None:
        attributes: list[str] = []
        for index, child in enumerate(node.children):
            if child.type.endswith("attribute_item"):
                attribute = "".join(text(child).split())
                if child.type == "attribute_item":
                    attributes.append(attribute)
                elif TEST_ONLY.fullmatch(attribute):
                    return
            elif child.is_named and not child.type.endswith("comment"):
                role = node.field_name_for_child(index)
                is_definition = role == "name" and node.type != "struct_expression"
                if not is_definition and not any(map(TEST_ONLY.fullmatch, attributes)):
                    if child.type == "mod_item":
                        self.read_module(child, scope, folder, attributes)
                    else:
                        self.read(child, scope, folder, local)
                attributes = []

    def read_module(self, node: Node, scope: Scope, folder: Path, attributes: list[str]) -> None:
        name = text(node.child_by_field_name("name"))
        given = [a.split('"')[1] for a in attributes if a.startswith("#[path=")]
        if body := node.child_by_field_name("body"):
            module = self.new_scope(scope.file, scope)
            self.read_children(body, module, folder / name, frozenset())
        elif given:
            file = (scope.file.parent / given[0]).resolve()
            module = self.read_file(file, scope, file.parent)
        else:
            flat = folder / f"{name}.rs"
            file = flat if flat.exists() else folder / name / "mod.rs"
            module = self.read_file(file, scope, folder / name)
        scope.modules.setdefault(name, []).append(module)

    def read(self, node: Node, scope: Scope, folder: Path, local: frozenset[str]) -> None:
        line = node.start_point[0] + 1
        kind = node.type
        if kind == "use_declaration":
            is_reexport = node.children[0].type == "visibility_modifier"
            for path, name in use_leaves(node.child_by_field_name("argument")):
                if name == "*":
                    scope.globs.append(path)
                else:
                    scope.aliases.setdefault(name, []).append(path)
                if not is_reexport:
                    scope.mentions.append((path, line))
        elif kind in SCOPED:
            scope.mentions.append((segments(node), line))
            prefix = node.child_by_field_name("path")
            while prefix and prefix.type in SCOPED:
                prefix = prefix.child_by_field_name("path")
            if prefix and prefix.type not in PATH_STARTS:
                self.read(prefix, scope, folder, local)
        elif kind in ("identifier", "type_identifier"):
            if text(node) not in local:
                scope.mentions.append(((text(node),), line))
        elif kind in ("token_tree", "token_repetition"):
            self.read_tokens(node, scope, local)
        elif kind not in ("visibility_modifier", "lifetime", "label"):
            owner = node.parent.parent if node.parent else None
            is_member = owner is not None and owner.type in ("impl_item", "trait_item")
            if (kind.endswith("_item") or kind == "macro_definition") and not is_member:
                scope.items.add(text(node.child_by_field_name("name")))
            if kind == "function_item":
                local = frozenset(variables(node))
            if kind == "block":
                scope = self.new_scope(scope.file, scope, is_block=True)
            self.read_children(node, scope, folder, local)

    def read_tokens(self, node: Node, scope: Scope, local: frozenset[str]) -> None:
        """Finds paths, and the items that a macro is given to define, among a macro's tokens."""
        tokens = [token for token in node.children if not token.type.endswith("comment")]
        words = [*map(text, tokens), "", ""]
        is_outermost = node.parent is not None and node.parent.type == "macro_invocation"
        for start, token in enumerate(tokens):
            before = words[start - 1]
            if token.type in ("token_tree", "token_repetition"):
                self.read_tokens(token, scope, local)
            elif token.type not in PATH_STARTS or before in (".", "::", "'"):
                continue
            elif before in ITEM_KEYWORDS and words[start - 2] not in ("*", "'"):
                if is_outermost:
                    scope.items.add(words[start])
            elif is_outermost and not scope.is_block and words[start + 1] == "in":
                # `settings! { Name in "table" { .. } }` defines `Name`.
                scope.items.add(words[start])
            else:
                end = start + 1
                while words[end] == "::" and words[end + 1].isidentifier():
                    end += 2
                path = tuple(words[start:end:2])
                if len(path) > 1 or (path[0] not in local and words[end] != ":"):
                    scope.mentions.append((path, token.start_point[0] + 1))

    def resolve(
        self, scope: Scope, path: RustPath, seen: frozenset[tuple[Scope, str]] = frozenset()
    ) -> list[Target]:
        """What `path` names in `scope`: several things if `cfg` or namespaces tell them apart."""
        first, *rest = path
        targets: list[Target] = []
        if first in ("crate", "$crate"):
            targets = [scope.root()]
        elif first == self.library_name:
            targets = [self.library]
        elif first in ("self", "super"):
            targets = [scope.module()]
            rest = list(path)
        else:
            outer: Scope | None = scope
            while outer and not targets:
                targets = self.look_up(outer, first, seen)
                outer = outer.parent if outer.is_block else None
            targets = targets or [Foreign((first,))]
        for name in rest:
            # A module and a function may share a name, and a longer path means the module.
            modules = [target for target in targets if isinstance(target, Scope)]
            if modules:
                targets = [each for module in modules for each in self.look_up(module, name, seen)]
                if not targets and any(module.globs for module in modules):
                    # It may come from a glob of another crate.
                    targets = [Foreign((name,))]
            else:
                targets = [
                    Foreign((*t.path, name)) if isinstance(t, Foreign) else t for t in targets
                ]
        return targets

    def look_up(self, scope: Scope, name: str, seen: frozenset[tuple[Scope, str]]) -> list[Target]:
        if name == "self":
            return [scope]
        if name == "super":
            return [scope.parent.module()] if scope.parent else []
        found: list[Target] = [*scope.modules.get(name, [])]
        if name in scope.items:
            found.append(Item(scope.file, name))
        if (scope, name) in seen:
            return found
        seen |= {(scope, name)}
        for path in scope.aliases.get(name, []):
            found += self.resolve(scope, path, seen)
        if not found and (scope, "*") not in seen:
            for path in scope.globs:
                for module in self.resolve(scope, path, seen | {(scope, "*")}):
                    if isinstance(module, Scope):
                        found += self.look_up(module, name, seen)
        return found
