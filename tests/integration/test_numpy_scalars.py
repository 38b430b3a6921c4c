import json
from dataclasses import asdict

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from creaturegym.core.errors import InputError
from creaturegym.core.seeding import validate_seed
from creaturegym.core.settings import to_builtin

SCALARS = st.builds(
    lambda kind, number: kind(number),
    st.sampled_from([np.bool_, np.int8, np.uint64, np.float16, np.float32, np.array]),
    st.floats(0, 100),
)


@given(
    st.recursive(
        SCALARS,
        lambda each: st.lists(each) | st.dictionaries(st.sampled_from("ab"), each),
        max_leaves=5,
    )
)
def test_to_builtin_round_trips_through_json(value):
    assert json.loads(json.dumps(to_builtin(value))) == value


def test_settings_accept_numpy_scalars():
    given = {"meter_noise": np.float32(0.5), "camera": np.True_, "reverse_motors_at": np.array(7)}
    options = asdict(gym.make("Being0World-v2", **given).unwrapped.options)
    assert [repr(options[name]) for name in given] == ["0.5", "True", "7"]
    with pytest.raises(InputError, match="meter_noise=True: Input should be a number"):
        gym.make("Being0World-v2", meter_noise=np.True_)


def test_validated_seed_does_not_overflow():
    assert validate_seed(np.int32(2**31 - 2)) + 5 == 2**31 + 3
    for bad in (np.int8(-1), np.float32(1), True, "1"):
        with pytest.raises(InputError, match="seed must be from 0"):
            validate_seed(bad)
