"""Settings of `reproduce` of version 1 still give the tables and records that they gave."""

import csv
import json
import tomllib
from pathlib import Path

import pytest

from kappastar.experiments import reproduce
from kappastar.experiments.configuration import load_configuration

STORED = Path(__file__).parent / "reproduce1"


def about(cell):
    return cell if isinstance(cell, str) else pytest.approx(cell, rel=1e-6, abs=1e-9)


def columns(path):
    def value(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    head, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    return {name: [value(row[i]) for row in rows] for i, name in enumerate(head)}


def test_every_setting_is_still_taken():
    path = STORED / "defaults.toml"
    now = load_configuration(path)
    for name, stored in tomllib.loads(path.read_text(encoding="utf-8")).items():
        assert stored == now[name] or stored.items() <= now[name].items()


@pytest.mark.parametrize("name", sorted(path.stem for path in STORED.glob("*.csv")))
def test_a_study_writes_what_it_wrote(tmp_path, name):
    table, record = reproduce(tmp_path, name, config=STORED / "settings.toml", plots=False)[0].files
    now = columns(table)
    for column, stored in columns(STORED / table.name).items():
        assert now[column] == [about(cell) for cell in stored], column
    now, stored = (json.loads(path.read_bytes()) for path in (record, STORED / record.name))
    assert now.pop("summary") == {k: about(v) for k, v in stored.pop("summary").items()}
    assert now.pop("versions").keys() == stored.pop("versions").keys()
    assert now == stored
