"""The rules of docs/architecture.md that no compiler enforces."""

import re

from programs import ROOT

SOURCES = [path for top in ("src", "apps", "include", "python") for path in (ROOT / top).rglob("*.[chp]*")]
SOURCES = [path for path in SOURCES if path.suffix in (".cpp", ".h", ".cu", ".cuh", ".py", ".html")]


def test_a_layer_includes_only_those_that_it_stands_on():
    below = {}
    for name, others in re.findall(r"^layer\((\w+)(?: ON ([a-z ]+))?", (ROOT / "src/CMakeLists.txt").read_text(), re.M):
        below[name] = {name}.union(*(below[other] for other in others.split()))
    below["backends"] = below["ops"] | {"backends"}
    assert len(below) > 10
    for name, allowed in below.items():
        for source in SOURCES:
            if source.is_relative_to(ROOT / "src" / name):
                assert set(re.findall(r'#include "(\w+)/', source.read_text())) & below.keys() <= allowed, source


def test_a_family_is_named_only_in_its_folder_and_the_registry():
    folders = [path.parent for path in (ROOT / "src/models").glob("*/family.cpp")]
    assert len(folders) >= 4
    for folder in folders:
        name = re.compile(r"\b" + folder.name.replace("_", "[-_ ]?"), re.I)
        others = [path for path in SOURCES if not path.is_relative_to(folder) and name.search(path.read_text())]
        assert others == [ROOT / "src/models/families.cpp"]
