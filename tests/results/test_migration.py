"""Models in format 1 open whole, and are saved again in the current format."""

import json
from pathlib import Path

import pytest

import leastwise as lw
from leastwise.results.storage.migration import from_version_1

VERSION_1 = sorted((Path(__file__).parents[1] / "fixtures" / "models").glob("v1-*.json"))


@pytest.mark.parametrize("file", VERSION_1, ids=lambda file: file.stem)
def test_a_migrated_document_is_what_saving_its_model_writes(file, tmp_path):
    stored = json.loads(file.read_text())
    lw.load(file).save(tmp_path / "model.json")
    migrated, saved = from_version_1(stored), json.loads((tmp_path / "model.json").read_text())
    assert (stored["version"], saved["version"]) == (1, 2)
    for document in (migrated, saved):
        del document["checksum"], document["release"]
    assert migrated == saved
    assert (saved["names"], saved["coef"]) == (stored["names"], stored["coef"])
