"""Reading of defaults and attribute docstrings."""

from dataclasses import dataclass, field

from creaturegym.core.introspection import REQUIRED, list_fields


@dataclass
class BaseSettings:
    size: int
    """How large
    it is."""
    undocumented: int = 1


@dataclass
class DerivedSettings(BaseSettings):
    names: list = field(default_factory=list)
    """What it is called."""


def test_list_fields_reads_inherited_docstrings():
    assert list_fields(DerivedSettings) == [
        ("size", REQUIRED, "How large it is."),
        ("undocumented", 1, ""),
        ("names", [], "What it is called."),
    ]
