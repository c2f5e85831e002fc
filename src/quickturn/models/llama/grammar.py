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
    return (
        '"' + "".join(c if c.isascii() and c.isalnum() else f"\\U{ord(c):08X}" for c in text) + '"'
    )


def resolved(schema: object, root: Mapping[str, Any]) -> Mapping[str, Any]:
    """The schema with its `$ref` followed. Anything that is no schema allows any value."""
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
    """A client's schema has not been checked, and may hold anything."""
    return list(value) if isinstance(value := schema.get(key), list | tuple) else []


def properties(schema: Mapping[str, Any]) -> Mapping[str, Any]:
    return found if isinstance(found := schema.get("properties"), Mapping) else {}


class JsonGrammar:
    """Types, choices and keys are enforced. Ranges, lengths and patterns are not."""

    MAX_DEPTH = 16

    def __init__(self) -> None:
        self._rules: list[str] = []
        self._names: dict[tuple[int, int], str] = {}

    def value(self, schema: Mapping[str, Any]) -> str:
        """The name of a rule for the values of a schema."""
        return self._value(schema, schema, 0)

    def text(self, root: str) -> str:
        return "\n".join([f"root ::= {root}", *self._rules, _COMMON])

    def _rule(self, body: str) -> str:
        self._rules.append(f"{(name := f'r{len(self._rules)}')} ::= {body}")
        return name

    def _value(self, schema: object, root: Mapping[str, Any], depth: int) -> str:
        if depth > self.MAX_DEPTH:
            return "null"
        if (key := (id(schema), depth)) not in self._names:
            self._names[key] = self._rule(self._body(resolved(schema, root), root, depth + 1))
        return self._names[key]

    def _body(self, schema: Mapping[str, Any], root: Mapping[str, Any], depth: int) -> str:
        if choices := [schema["const"]] if "const" in schema else listed(schema, "enum"):
            return " | ".join(literal(json.dumps(choice)) for choice in choices)
        if options := listed(schema, "anyOf") or listed(schema, "oneOf") or listed(schema, "allOf"):
            return " | ".join(self._value(option, root, depth) for option in options)
        kinds = listed(schema, "type") or [schema.get("type", "properties" in schema and "object")]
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
