"""Repeated options and keys, setting and grid values, suggestions and `--version`."""

from importlib.metadata import version

import gymnasium as gym
import pytest
import typer
from command_line import run_command
from hypothesis import given
from hypothesis import strategies as st

import creaturegym
from creaturegym.cli.commands import app
from creaturegym.cli.options import parse_grid, parse_pairs

EVAL = "eval WormCrossing-v0 --agent still --episodes 1 --env-set max_episode_steps=2"
SWEEP = "sweep WormCrossing-v0 --agent cfc --seeds 1 --out sweep"


def list_single_valued_options(group, prefix=""):
    for name, child in group.commands.items():
        if hasattr(child, "commands"):
            yield from list_single_valued_options(child, f"{name} ")
            continue
        for option in child.params:
            if option.param_type_name == "option" and not (option.multiple or option.is_flag):
                yield prefix + name, option.opts[0]


def test_single_valued_options_reject_two_values():
    options = list(list_single_valued_options(typer.main.get_command(app)))
    assert {("eval", "--agent"), ("board header", "--out")} <= set(options)
    for name, flag in options:
        message = run_command(f"{name} {flag} 1 {flag}=2", fails=True).message
        assert message == f"error: {flag} takes one value, got '1' and '2'"


def test_opposite_flags_are_rejected():
    line = "board live --port none --learn-awake --no-learn-awake"
    assert "got True and False" in run_command(line, fails=True).message


def test_identical_repeats_are_accepted():
    repeated = f"{EVAL} --json --json --episodes 1 --env-set max-episode-steps=2"
    assert run_command(repeated).output == run_command(f"{EVAL} --json").output


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            f"{EVAL} --env-set freeze=joint0 --env-set freeze=joint1",
            "'joint0' and 'joint1'",
        ),
        (
            f"""{EVAL} --env-set "randomize={{'a':(1,2)}}" --env-set "randomize={{'b':(1,2)}}" """,
            "randomize is given twice",
        ),
        (
            f"""{EVAL} --env-set "weaken={{'joint0':0.5,'joint0':1}}" """,
            "'joint0' is given twice",
        ),
        (
            f"{EVAL} --agent-set a-b=1 --agent-set a_b=true",
            "a_b is given twice, as 1 and True",
        ),
        ("train WormCrossing-v0 --agent cfc --out r --set a=1 --set a=2", "a is given twice"),
        (f"{SWEEP} --grid sigma=1,2 --set sigma=3", "sigma is given twice"),
        (f"{SWEEP} --grid units=2,3 --agent-set units=4", "units is given twice"),
        (
            f"{SWEEP} --grid env.strength=1 --env-set strength=0.9",
            "env.strength is given twice",
        ),
        ("board virtual --fault a=1 --fault a=2", "a is given twice"),
    ],
)
def test_repeated_key_is_rejected(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert expected in run_command(line, fails=True).message


@pytest.mark.parametrize("parse", [parse_pairs, parse_grid])
def test_repeated_key_in_nested_dict_is_rejected(parse):
    assert parse(["a=[{'b': 1}, {'b': 2}]"])
    with pytest.raises(creaturegym.InputError, match="key 'b' is given twice"):
        parse(["a=[{'c': {'b': 1, \"b\": 2}}]"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cells[1,2],cells[3,4]", ["cells[1,2]", "cells[3,4]"]),
        ("'lf,rf', lm", ["lf,rf", "lm"]),
        ("none,(1,2),{'a':(1,2),'b':']'}", [None, (1, 2), {"a": (1, 2), "b": "]"}]),
        ("it's,that's", ["it's", "that's"]),
    ],
)
def test_grid_splits_outside_brackets_and_quotes(text, expected):
    assert parse_grid([f"silence={text}"]) == {"silence": expected}


@given(st.lists(st.sampled_from(["a", "a[1]", "a[1,2]", "a[0:2, -1,3]"]), min_size=1))
def test_grid_round_trips_selections(selections):
    assert parse_grid([f"silence={','.join(selections)}"]) == {"silence": selections}


@given(st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.none())
def test_parse_pairs_ignores_case_and_spaces(value):
    for text in (f"a_b={value}", f" a-b = {str(value).lower()} ", f"a_b={str(value).upper()}"):
        assert repr(parse_pairs([text])) == repr({"a_b": value})


@given(
    st.lists(st.integers() | st.tuples(st.integers(), st.integers()) | st.booleans(), min_size=1)
)
def test_parse_grid_round_trips_values(values):
    assert parse_grid([f"a-b={', '.join(map(str, values))}"]) == {"a_b": values}
    assert parse_grid(["a=true,tanh, 1", "a=none"]) == {"a": [True, "tanh", 1, None]}


@given(st.text())
def test_parse_pairs_returns_setting_or_input_error(text):
    try:
        assert len(parse_pairs([text])) == 1
    except creaturegym.InputError:
        assert "=" not in text or not text.partition("=")[0].strip()


def test_grid_rejects_unbalanced_brackets():
    with pytest.raises(creaturegym.InputError, match="balanced brackets"):
        parse_grid(["silence=cells[1,2,cells[3,4]"])


@pytest.mark.parametrize("env_id", ["Being0World-v2", "WormCrossing-v0"])
@pytest.mark.parametrize("name", ["width", "camera_name", "reward_slide"])
def test_dissimilar_name_gets_valid_names_and_no_suggestion(env_id, name):
    with pytest.raises(creaturegym.InputError, match=r"valid names include .*blank") as error:
        gym.make(env_id, **{name: 1})
    assert "did you mean" not in str(error.value)


def test_version_option_prints_installed_version():
    assert run_command("--version").output == f"creaturegym {version('creaturegym')}\n"
