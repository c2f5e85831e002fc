"""llama.cpp grammars (GBNF) that hold a model to a list of phrases, or to a JSON schema."""

import json
from collections.abc import Mapping
from typing import Any

_COMMON = r"""
string ::= "\"" ([^"\\\x00-\x1F] | "\\" ["\\nt])* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{0,15})
number ::= integer ("." [0-9]{1,8})?
boolean ::= "true" | "false"
null ::= "null"
scalar ::= string | number | boolean | null
object ::= "{" (string ": " scalar (", " string ": " scalar)*)? "}"
date ::= "\"" [0-9]{4} "-" [01] [0-9] "-" [0-3] [0-9] "\""
"""


def literal(text: str) -> str:
    """Return the GBNF literal that matches exactly this text."""
    escaped = "".join(c if c.isascii() and c.isalnum() else f"\\U{ord(c):08X}" for c in text)
    return f'"{escaped}"'


def resolved(schema: object, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """Follow a schema's `$ref`. Anything that is not a schema becomes one that allows any value."""
    if not isinstance(schema, Mapping):
        return {}
    target: object = root
    if not str(schema.get("$ref")).startswith("#"):
        return schema
    for key in schema["$ref"].split("/")[1:]:
        target = target.get(key) if isinstance(target, Mapping) else None
    rest = {key: value for key, value in schema.items() if key != "$ref"}
    return {**target, **rest} if isinstance(target, Mapping) else rest


def listed(schema: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list under a key, or an empty one, since a client's schema may hold anything."""
    value = schema.get(key)
    return list(value) if isinstance(value, list | tuple) else []


def properties(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return a schema's properties, or none if they are missing or malformed."""
    found = schema.get("properties")
    return found if isinstance(found, Mapping) else {}


class JsonGrammar:
    """Collects the rules for the JSON values of some schemas.

    Types, choices and keys are enforced. Ranges, lengths and patterns are not.
    """

    MAX_DEPTH = 16

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._names: dict[tuple[int, int], str] = {}

    def value(self, schema: Mapping[str, Any]) -> str:
        """Add the rules for a schema, and return the name of the one that matches its values."""
        return self._value(schema, schema, 0)

    def text(self, root: str) -> str:
        """Return the whole grammar, with `root` as the body of its root rule."""
        return "\n".join([f"root ::= {root}", *self._rules, _COMMON])

    def _rule(self, body: str) -> str:
        name = f"r{len(self._rules)}"
        self._rules.append(f"{name} ::= {body}")
        return name

    def _value(self, schema: object, root: Mapping[str, Any], depth: int) -> str:
        if depth > self.MAX_DEPTH:
            return "null"
        key = (id(schema), depth)
        if key not in self._names:
            self._names[key] = self._rule(self._body(resolved(schema, root), root, depth + 1))
        return self._names[key]

    def _body(self, schema: Mapping[str, Any], root: Mapping[str, Any], depth: int) -> str:
        choices = [schema["const"]] if "const" in schema else listed(schema, "enum")
        if choices:
            return " | ".join(literal(json.dumps(choice)) for choice in choices)
        options = listed(schema, "anyOf") or listed(schema, "oneOf") or listed(schema, "allOf")
        if options:
            return " | ".join(self._value(option, root, depth) for option in options)
        implied = "object" if "properties" in schema else None
        kinds = listed(schema, "type") or [schema.get("type", implied)]
        return " | ".join(self._typed(kind, schema, root, depth) for kind in kinds[:8])

    def _typed(
        self, kind: object, schema: Mapping[str, Any], root: Mapping[str, Any], depth: int
    ) -> str:
        if kind == "array":
            item = self._value(schema.get("items"), root, depth)
            return f'"[" ({item} (", " {item}){{0,15}})? "]"'
        if kind == "object" and "properties" in schema:
            return self._object(schema, root, depth)
        if kind == "string" and schema.get("format") == "date":
            return "date"
        simple = ("string", "integer", "number", "boolean", "null", "object")
        return str(kind) if kind in simple else "scalar"

    def _object(self, schema: Mapping[str, Any], root: Mapping[str, Any], depth: int) -> str:
        required = listed(schema, "required")
        members = {
            key: f"{literal(json.dumps(key) + ': ')} {self._value(value, root, depth)}"
            for key, value in properties(schema).items()
        }
        optional = ""  # at least one of the optional members, in their order
        for key, member in reversed(members.items()):
            if key not in required:
                more = f' (", " {optional})? | {optional}' if optional else ""
                optional = self._rule(member + more)
        body = ' ", " '.join(member for key, member in members.items() if key in required)
        if optional:
            body += f' (", " {optional})?' if body else f"{optional}?"
        return f'"{{" {body} "}}"'
