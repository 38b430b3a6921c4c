"""A grid search of the scripted gaits' settings: `python -m creaturegym.trainers.worm.gaits`."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from statistics import fmean
from typing import Any

from creaturegym.agents.factory import make_agent
from creaturegym.core.seeding import derive_training_seed
from creaturegym.envs.factory import make_env
from creaturegym.envs.worm.env import CROSSING
from creaturegym.rollouts.runner import run_episodes

SEEDS = [derive_training_seed(0, index) for index in range(16)]
WEIGHT_GRID = list(product((0.5, 1.0), (1.0, 3.0, 5.0)))  # the oscillator's, then proprioception's

Settings = Mapping[str, Any]


def _list_gaits(periods: range) -> list[tuple[float, ...]]:
    """List each combination of a period, in steps, with a pair from `WEIGHT_GRID`."""
    return [(float(period), *weights) for period in periods for weights in WEIGHT_GRID]


def _search_grid(agent_name: str, fixed_settings: Settings, **grid: Iterable[object]) -> Settings:
    """Return `fixed_settings`, updated with the point of `grid` whose mean distance is greatest."""
    env = make_env(CROSSING.id)

    def measure_distance(settings: Settings) -> float:
        agent = make_agent(f"builtin:{agent_name}", env, **settings)
        return fmean(trace["distance"][-1] for trace in run_episodes(env, agent, SEEDS))

    points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
    return max(({**fixed_settings, **point} for point in points), key=measure_distance)


def search_gait_settings() -> Iterator[tuple[str, Settings]]:
    """Yield each scripted agent's name, with its best settings on a grid."""
    single_gait = _search_grid("single-gait", {}, gait=_list_gaits(range(10, 71, 4)))
    yield "single-gait", single_gait

    yield "reflex", _search_grid("reflex", {}, weights=WEIGHT_GRID)

    gaits: Settings = {"swim": single_gait["gait"]}
    gaits = _search_grid("gait-oracle", gaits, crawl=_list_gaits(range(30, 91, 10)))
    gaits = _search_grid("gait-oracle", gaits, swim=_list_gaits(range(10, 27, 2)))
    yield "gait-oracle", gaits

    switch = _search_grid("gait-switch", gaits, struggling=range(1, 8), smoothing=(1, 3, 10))
    yield "gait-switch", switch


if __name__ == "__main__":
    for name, settings in search_gait_settings():
        print(name, settings)
