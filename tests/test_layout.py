"""The core knows nothing of the layer that it was built for. `lint-imports` holds the imports."""

import re

from support import ROOT

WORDS = re.compile(r"delay|sigma|\btaps?\b|dcls|sparx(?!-fidelity)|spik|synap|snn", re.IGNORECASE)


def test_only_the_suites_speak_of_delays():
    package = ROOT / "fidelity"
    files = [
        file
        for file in package.rglob("*.*")
        if not file.is_relative_to(package / "suites") and "__pycache__" not in file.parts
    ]
    assert len(files) > 50
    assert not [(file.name, word) for file in files for word in WORDS.findall(file.read_text())]
