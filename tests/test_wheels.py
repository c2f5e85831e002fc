"""Installing needs no compiler: the lock has a wheel of everything, wherever we claim to run."""

import tomllib
from collections.abc import Iterator
from pathlib import Path

import pytest
from packaging import tags
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
PACKAGES = tomllib.loads((ROOT / "uv.lock").read_text("utf-8"))["package"]
MINORS = [minor for minor in range(30) if f"3.{minor}" in SpecifierSet(PROJECT["requires-python"])]


def manylinux(machine: str) -> list[str]:
    """Up to glibc 2.28, which is Debian 10's and RHEL 8's."""
    kinds = ["1", "2010", "2014", *(f"_2_{minor}" for minor in range(5, 29))]
    return [f"manylinux{kind}_{machine}" for kind in kinds]


SYSTEMS = {
    "Linux x86-64": ("linux", "Linux", "x86_64", manylinux("x86_64")),
    "Linux Arm": ("linux", "Linux", "aarch64", manylinux("aarch64")),
    "macOS 14": ("darwin", "Darwin", "arm64", list(tags.mac_platforms((14, 0), "arm64"))),
    "macOS 15": ("darwin", "Darwin", "arm64", list(tags.mac_platforms((15, 0), "arm64"))),
    "Windows": ("win32", "Windows", "AMD64", ["win_amd64"]),
}
KERNELS = {"macOS 14": "23.6.0", "macOS 15": "24.3.0", "Windows": "11"}


def needed(environment: dict[str, str]) -> Iterator[dict]:
    seen = set()
    own = next(package for package in PACKAGES if package["name"] == "quickturn")
    wanted = own["dependencies"] + own["optional-dependencies"]["standard"]
    for one in wanted:  # which grows
        key = one["name"], *one.get("extra", ())
        if key in seen or not Marker(one.get("marker", "os_name != ''")).evaluate(environment):
            continue
        seen.add(key)
        named = (package for package in PACKAGES if package["name"] == one["name"])
        [package] = (p for p in named if one.get("version") in (None, p["version"]))
        wanted += package.get("dependencies", ())
        for extra in one.get("extra", ()):
            wanted += package["optional-dependencies"][extra]
        yield package


def lacking_wheels(system: str, minor: int) -> set[str]:
    platform, name, machine, platforms = SYSTEMS[system]
    environment = {
        "sys_platform": platform,
        "platform_system": name,
        "platform_machine": machine,
        "platform_release": KERNELS.get(system, "6.8.0-23.generic"),
        "os_name": "nt" if platform == "win32" else "posix",
        "python_version": f"3.{minor}",
        "python_full_version": f"3.{minor}.0",
    }
    usable = {
        *tags.cpython_tags((3, minor), [f"cp3{minor}"], platforms),
        *tags.compatible_tags((3, minor), f"cp3{minor}", platforms),
    }
    return {
        package["name"]
        for package in needed(environment)
        if all(
            usable.isdisjoint(parse_wheel_filename(wheel["url"].rpartition("/")[2])[3])
            for wheel in package.get("wheels", ())
        )
    }


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_dependency_has_a_wheel(system: str) -> None:
    assert {minor: lacking_wheels(system, minor) for minor in MINORS} == {m: set() for m in MINORS}
    assert "onnxruntime" in lacking_wheels(system, MINORS[-1] + 1)


def test_the_classifiers_name_the_same_pythons() -> None:
    named = [line.rpartition(" ")[2] for line in PROJECT["classifiers"] if "Python :: 3." in line]
    assert named == [f"3.{minor}" for minor in MINORS]
