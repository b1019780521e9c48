"""A stored run that lacks a key is taken to have had its default, which is true only of its first one.

Run this file to add new keys to first_defaults.json. It never changes an entry.
"""

import json
import typing
from pathlib import Path

from dflsim.components import Component, Settings
from dflsim.scenario.earlier import MEANT
from dflsim.scenario.plain import resolved
from dflsim.scenario.schema import Scenario

FIRST = Path(__file__).with_name("first_defaults.json")


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Settings):
        yield annotation
    for each in typing.get_args(annotation):
        yield from sections_in(each)


def defaults(section=Scenario, key=""):
    """By the names that MEANT uses."""
    kinds = (
        {f"{key}[{kind}]": each for kind, each in section.kinds.items()}
        if issubclass(section, Component)
        else {key: section}
    )
    for owner, member in kinds.items():
        for name, field in member.model_fields.items():
            if not member.__module__.startswith("dflsim.") or name == "kind" or field.exclude:
                continue
            if not field.is_required():
                yield f"{owner}.{name}".lstrip("."), resolved(field.get_default(call_default_factory=True))
            for inner in sections_in(field.annotation):
                yield from defaults(inner, f"{key}.{name}".lstrip("."))


def test_a_default_changes_only_with_a_word_on_what_older_runs_meant():
    first, now = json.loads(FIRST.read_text()), dict(defaults())
    del now["compute.cuda_graphs"]  # It is no part of a run's identity.
    changed = [key for key in now if key in first and first[key] != now[key] and key not in MEANT]
    assert changed == [], "give their first defaults in dflsim.scenario.earlier.MEANT"


def test_every_key_has_its_first_default_on_record():
    new = dict(defaults()).keys() - json.loads(FIRST.read_text()).keys()
    assert not new, "run: python tests/test_first_defaults.py"


if __name__ == "__main__":
    FIRST.write_text(
        json.dumps(dict(defaults()) | json.loads(FIRST.read_text()), sort_keys=True, indent=0) + "\n"
    )
