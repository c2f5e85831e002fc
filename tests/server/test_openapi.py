import re
from pathlib import Path

import httpx
import pytest

import quickturn.server
from quickturn.engine import Engine
from tests.serving import running

# They act on what their path names.
WITHOUT_FIELDS = re.compile(r".*/(hangup|promote|stop|cancel|usage)")


@pytest.fixture(scope="module")
def described():
    with Engine(only="translate") as engine, running(engine) as url:
        assert httpx.get(f"{url}/docs").status_code == 404
        return httpx.get(f"{url}/openapi.json", timeout=60).raise_for_status().json()


def test_every_route_in_the_source_is_described(described):
    declaration = re.compile(r'(?:[. ]route|Route|router\.(?:get|put|post|delete))\(\s*"(/[^"]*)"')
    sources = (file.read_text() for file in Path(quickturn.server.__file__).parent.rglob("*.py"))
    found = {path for text in sources for path in declaration.findall(text)}
    declared = {path.replace(":path", "") for path in found} - {"/favicon.ico"}  # always a 404
    assert len(declared) > 50
    assert declared <= described["paths"].keys()


def test_every_operation_that_reads_a_body_describes_it(described):
    for path, operations in described["paths"].items():
        for method in operations.keys() & {"post", "put", "patch"}:
            assert ("requestBody" in operations[method]) != bool(WITHOUT_FIELDS.fullmatch(path))


def test_fields_come_from_the_models_that_check_them(described):
    form = described["paths"]["/jobs"]["post"]["requestBody"]["content"]["multipart/form-data"]
    assert form["schema"]["required"] == ["file", "target"]
    assert form["schema"]["properties"]["wait"]["maximum"] == 300
    query = {p["name"]: p for p in described["paths"]["/translate"]["get"]["parameters"]}
    assert query["q"]["required"] and not query["beam"]["required"]
    assert query["If-None-Match"]["in"] == "header"
    assert "content" not in described["paths"]["/translate"]["get"]["responses"]["304"]


def test_every_json_reply_has_a_schema(described):
    for path, operations in described["paths"].items():
        for operation in operations.values():
            assert "422" not in operation["responses"]
            for response in operation["responses"].values():
                body = response.get("content", {}).get("application/json")
                assert body is None or body["schema"] or path == "/openapi.json", path


def test_every_reference_names_a_schema(described):
    named = set(re.findall(r"#/components/schemas/([\w-]+)", str(described)))
    assert named == described["components"]["schemas"].keys()
