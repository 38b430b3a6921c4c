"""Options that several commands share, and parsers for their values."""

import ast
import re
from typing import Annotated, Any

import typer

from creaturegym.core.errors import InputError

_KEYWORD_VALUES = {"true": True, "false": False, "none": None, "null": None}
# A quoted string, unless the quote is an apostrophe within a word; a bracket; or a comma.
_GRID_TOKEN_PATTERN = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")|[][(){},]""")


def _make_pairs_option(flag: str, owner: str) -> Any:
    return typer.Option(flag, metavar="KEY=VALUE", help=f"A setting of the {owner}. Repeatable.")


EnvId = Annotated[str, typer.Argument(metavar="ENV", help="An env id, such as Being0World-v2.")]
AgentOption = Annotated[
    str, typer.Option(metavar="SPEC", help="A name, a saved agent's path, or module:factory.")
]
Seed = Annotated[int, typer.Option(help="The env's seed, in the first episode.")]
Workers = Annotated[int | None, typer.Option(help="[default: one for each core]")]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, instead of local workers.")
]
Quick = Annotated[bool, typer.Option("--quick", help="Run a smaller, faster version.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an existing output.")]
EnvPairs = Annotated[list[str] | None, _make_pairs_option("--env-set", "env")]
AgentPairs = Annotated[list[str] | None, _make_pairs_option("--agent-set", "agent")]
TrainerPairs = Annotated[list[str] | None, _make_pairs_option("--set", "trainer")]


def resolve_workers(workers: int | None, cluster: str | None) -> int | str | None:
    """Combine `--workers` and `--cluster` into the `workers` argument of the Python API."""
    if workers is not None and cluster is not None:
        raise InputError(f"give --workers or --cluster, not both; got {workers} and {cluster!r}")
    return workers if cluster is None else cluster


def parse_pairs(pairs: list[str] | None) -> dict[str, Any]:
    """Parse `KEY=VALUE` strings. A value is a Python literal if it can be, or else a string.

    Raises:
        InputError: If a key is repeated with a different value.
    """
    settings: dict[str, Any] = {}
    for key, text in map(_split_pair, pairs or []):
        value = _parse_value(text)
        if repr(settings.setdefault(key, value)) != repr(value):
            raise InputError(
                f"setting {key} is given twice, as {settings[key]!r} and {value!r}: give it once. "
                "To combine them, write one list of names (a,b) or one dict"
            )
    return settings


def parse_grid(pairs: list[str] | None) -> dict[str, list[Any]]:
    """Parse `KEY=A,B` strings as lists of values. A comma within brackets does not split."""
    grid: dict[str, list[Any]] = {}
    for key, text in map(_split_pair, pairs or []):
        values = _parse_value(f"[{text}]")
        if not isinstance(values, list):
            values = [_parse_value(item.strip()) for item in _split_grid_values(key, text)]
        grid.setdefault(key, []).extend(values)
    return grid


def _split_grid_values(key: str, text: str) -> list[str]:
    """Split `text` at each comma that is outside brackets and quotes."""
    values = []
    start = 0
    depth = 0
    for token in _GRID_TOKEN_PATTERN.finditer(text):
        if token[0] in "([{":
            depth += 1
        elif token[0] in ")]}":
            depth -= 1
        elif token[0] == "," and depth == 0:
            values.append(text[start : token.start()])
            start = token.end()
    if depth:
        raise InputError(f"--grid {key} must have balanced brackets, got {text!r}")
    return [*values, text[start:]]


def _split_pair(pair: str) -> tuple[str, str]:
    """Split `KEY=VALUE`, and replace the hyphens in the key by underscores."""
    key, equals, value = (part.strip() for part in pair.partition("="))
    if not (key and equals):
        raise InputError(f"expected KEY=VALUE, got {pair!r}")
    return key.replace("-", "_"), value


def _parse_value(text: str) -> Any:
    """Parse `text` as a keyword or a Python literal. Return it unchanged if it is neither."""
    if text.lower() in _KEYWORD_VALUES:
        return _KEYWORD_VALUES[text.lower()]
    try:
        tree = ast.parse(text, mode="eval")
        value = ast.literal_eval(tree)
    except ValueError, SyntaxError, TypeError, MemoryError, RecursionError:
        return text
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            _check_unique_keys(node)
    return value


def _check_unique_keys(node: ast.Dict) -> None:
    """Raise `InputError` for a repeated key, of which Python would keep only the last value."""
    keys = set()
    for key in map(ast.literal_eval, filter(None, node.keys)):
        if key in keys:
            raise InputError(f"key {key!r} is given twice in {ast.unparse(node)}: give it once")
        keys.add(key)
