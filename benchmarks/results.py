"""The result of `evaluate`, and its table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from creaturegym.core.formatting import ResultTable, format_key_values


def describe_env(env_id: str, settings: Mapping[str, Any], trained_with: Mapping[str, Any]) -> str:
    """Describe an env and its settings, with a note on any that differed in training."""
    text = f"{env_id}, with {format_key_values(settings) or 'its default settings'}"
    if trained_with:
        differences = format_key_values(trained_with)
        text += f"\nNote: the agent was trained in another world, with {differences}"
    return text


class Scores(dict[str, Any]):
    """The dict that `evaluate` returns. A notebook displays it as a table."""

    def build_table(self, agent_name: str = "The agent") -> ResultTable:
        """Build a table of each measure's mean, standard deviation, minimum and maximum."""
        if self["privileged"]:
            agent_name += " (privileged)"
        seeds = self["seeds"]
        heading = f"{agent_name} on seeds {seeds[0]} to {seeds[-1]} of "
        heading += describe_env(self["env"], self["env_settings"], self["trained_with"])
        rows = []
        for name, mean in self["metrics"].items():
            values = [episode[name] for episode in self["episodes"] if name in episode]
            rows.append((name, mean, np.std(values), min(values), max(values)))
        return ResultTable(heading, ("", "mean", "std", "min", "max"), rows)

    def _repr_html_(self) -> str:
        return self.build_table().to_html()
