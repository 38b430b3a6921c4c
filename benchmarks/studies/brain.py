"""The `brain` study: the spiking brain's responses without a body, and escapes under lesions."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from creaturegym.agents.factory import make_agent
from creaturegym.agents.fly.brain import Connectome, run_trials
from creaturegym.agents.fly.brain.agent import WALKER_PATH, FlyWire, GiantFibre
from creaturegym.agents.fly.brain.circuit import DESCENDING_TYPES, EYE_TYPES, SIDES
from creaturegym.agents.fly.brain.connectome import Int64Array
from creaturegym.agents.fly.brain.sugar import MN9, SUGAR_NEURONS
from creaturegym.agents.protocols import AgentSource
from creaturegym.benchmarks.evaluation import collect_columns, evaluate
from creaturegym.benchmarks.report import Report, escape_markdown, format_markdown_table
from creaturegym.benchmarks.studies import brain_figures
from creaturegym.core.errors import InputError, MissingExtraError
from creaturegym.core.files import expand_user_path
from creaturegym.core.formatting import create_progress_bar
from creaturegym.envs.factory import make_env
from creaturegym.rollouts.env_utils import Env
from creaturegym.rollouts.executors import Workers, open_executor

ENV_ID = "FlyEscape-v0"
BUILT_IN = "giant-fibre"
INPUT_RATES = (5, 10, 25, 50, 100, 150)  # Hz
REPORTED_DNP01_RATES = {
    10: 36.5,
    25: 86.5,
    50: 126.5,
    150: 188.0,
}  # by input rate, in Hz, on the whole brain
REPORTED_MN9_RATES = {100: 67, 200: 93}  # by input rate, in Hz
PROBE_RATE = 50  # Hz
# The eye that is driven (None for both), and the types that are silenced.
PROBES: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "left eye": ("left", ()),
    "right eye": ("right", ()),
    "both eyes": (None, ()),
    **{f"both, {name} silenced": (None, (name,)) for name in EYE_TYPES},
}
CONTROLS: dict[str, dict[str, Any]] = {
    "intact": {},
    "shuffled": {"shuffle": True},
    "LC4 and LPLC2 silenced": {"silence": EYE_TYPES},
}
LESIONS: dict[str, dict[str, Any]] = {
    **{f"{name} silenced": {"silence": name} for name in (*EYE_TYPES, *DESCENDING_TYPES)},
    "shuffled, another deal": {"shuffle": True, "shuffle_seed": 1},
}


def reproduce(
    output_directory: Path, quick: bool, workers: Workers, agents: Sequence[str]
) -> Report:
    """Study the built-in circuit, and each of `agents`: "flywire", or a connectome's directory."""
    trial_count = 3 if quick else 30
    seed_count = 2 if quick else 40
    conditions = CONTROLS if quick else CONTROLS | LESIONS
    with make_env(ENV_ID) as env:
        factories = {name: _build_agent_factory(name, env) for name in (BUILT_IN, *agents)}
        intact_agents = {name: factory() for name, factory in factories.items()}
        results = {
            name: _measure_responses(agent.connectome, trial_count)
            for name, agent in intact_agents.items()
        }
        with open_executor(workers) as executor:
            baseline_scores = _score_escapes(env, WALKER_PATH, seed_count, executor)
            for name, factory in factories.items():
                results[name]["escapes"] = {
                    label: _score_escapes(env, factory(**overrides), seed_count, executor)
                    for label, overrides in create_progress_bar(
                        conditions.items(), unit="condition"
                    )
                }
    curves = {name: result["dose_response"] for name, result in results.items()}
    brain_figures.draw_dose_response(
        curves, REPORTED_DNP01_RATES, output_directory / "dose-response.png"
    )
    sections = [
        "# The spiking brain",
        f"Rates are means of {trial_count} trials of 1 s. "
        f"Escapes are on seeds 0 to {seed_count - 1}. "
        f"`{BUILT_IN}` is a summary of the real wiring, not a part of it.",
        *_format_dose_sections(curves),
    ]
    for name, result in results.items():
        sections += _format_brain_sections(name, result, baseline_scores)
    last_name = list(intact_agents)[-1]
    sections.append("## The fly beside its spikes")
    sections.append(_write_episode_media(last_name, intact_agents[last_name], output_directory))
    return Report(sections, {"brains": results, "automaton_alone": baseline_scores})


def _build_agent_factory(name: str, env: Env) -> Callable[..., GiantFibre]:
    """Return a function that makes the brain `name` for `env`, given any further settings."""
    make_brain: Callable[..., Any] = make_agent
    if name == BUILT_IN:
        return partial(make_brain, GiantFibre, env)
    if name == "flywire":
        return partial(make_brain, FlyWire, env)
    if not expand_user_path(name).is_dir():
        raise InputError(f"--agent must be flywire or a connectome's directory, got {name!r}")
    return partial(make_brain, FlyWire, env, connectome=name)


def count_synapses(brain: Connectome, source_ids: Int64Array, target_ids: Int64Array) -> int:
    """Return the number of synapses, of either sign, from `source_ids` onto `target_ids`."""
    starts, targets, synapses = brain.wiring
    indices = np.concatenate([np.arange(*starts[row : row + 2]) for row in brain.rows(source_ids)])
    return int(abs(synapses[indices][np.isin(targets[indices], brain.rows(target_ids))]).sum())


def _measure_responses(brain: Connectome, trial_count: int) -> dict[str, Any]:
    """Measure the firing rates, in Hz, and the synapse counts of a brain without a body."""

    def measure_descending_rates(
        rate: float, eye: str | None = None, silence: Sequence[str] = ()
    ) -> dict[str, list[float]]:
        drive = [(brain.select(EYE_TYPES, eye), rate)]
        silenced = brain.select(silence) if silence else ()
        spikes = run_trials(brain, drive, silenced, trials=trial_count)
        return {
            name: [float(spikes.rates(brain.select(name, side)).mean()) for side in SIDES]
            for name in DESCENDING_TYPES
        }

    result: dict[str, Any] = {
        "neurons": len(brain),
        "connections": len(brain.wiring.targets),
        "dose_response": {
            dose: sum(measure_descending_rates(dose)["DNp01"]) / 2 for dose in INPUT_RATES
        },
        "probes": {
            label: measure_descending_rates(PROBE_RATE, *probe) for label, probe in PROBES.items()
        },
    }
    result["direct_synapses"] = {
        f"{side} {eye_type}": {
            name: count_synapses(brain, brain.select(eye_type, side), brain.select(name, side))
            for name in DESCENDING_TYPES
        }
        for side in SIDES
        for eye_type in EYE_TYPES
    }
    sugar_ids = [neuron_id for neuron_id in SUGAR_NEURONS if neuron_id in brain.ids]
    if sugar_ids and MN9 in brain.ids:
        result["sugar_neurons"] = len(sugar_ids)
        result["mn9"] = {
            rate: float(
                run_trials(brain, [(sugar_ids, rate)], trials=trial_count).rates(MN9).mean()
            )
            for rate in REPORTED_MN9_RATES
        }
    return result


def _score_escapes(
    env: Env, agent: AgentSource, seed_count: int, executor: Executor
) -> dict[str, list[float]]:
    return collect_columns(evaluate(env, agent, seed_count, workers=executor)["episodes"])


def _format_dose_sections(curves: Mapping[str, Mapping[int, float]]) -> list[str]:
    rows = [
        (name, *(f"{curve[dose]:.1f}" for dose in INPUT_RATES)) for name, curve in curves.items()
    ]
    rows.append(
        (
            "the author, whole brain",
            *(str(REPORTED_DNP01_RATES.get(dose, "")) for dose in INPUT_RATES),
        )
    )
    return [
        "## DNp01's dose-response",
        "Its rate in Hz, as the mean of both sides, for input to both eyes' LC4 and LPLC2 cells.",
        format_markdown_table(("Input (Hz)", *map(str, INPUT_RATES)), rows),
        "![DNp01's rate against the input's](dose-response.png)",
    ]


def _format_brain_sections(
    name: str, result: Mapping[str, Any], baseline_scores: Mapping[str, list[float]]
) -> list[str]:
    probes = [
        (label, *("{:.0f} / {:.0f}".format(*pair) for pair in rates.values()))
        for label, rates in result["probes"].items()
    ]
    synapses = [
        (label, *map(str, counts.values())) for label, counts in result["direct_synapses"].items()
    ]
    escapes = [
        (label, *(_format_count(scores.get(key, [])) for key in ("escaped", "moved_away")))
        for label, scores in (
            result["escapes"] | {"no brain: the cues themselves": baseline_scores}
        ).items()
    ]
    sections = [
        f"## {escape_markdown(name)}: {result['neurons']:,} neurons, {result['connections']:,} "
        f"connections",
        "Direct synapses onto the descending neurons of the same side:",
        format_markdown_table(("From", *DESCENDING_TYPES), synapses),
        f"Rates in Hz, left / right, for input at {PROBE_RATE} Hz:",
        format_markdown_table(("Input", *DESCENDING_TYPES), probes),
        f"In `{ENV_ID}`. A dodge to either side often works, so the last column matters too:",
        format_markdown_table(
            ("Brain", "Escaped", "Moved away from a threat at the side"), escapes
        ),
    ]
    if "mn9" not in result:
        return [*sections, "It lacks the sugar experiment's neurons: the whole brain has them."]
    rows = [
        (str(rate), f"{mn9_rate:.0f}", str(REPORTED_MN9_RATES[rate]))
        for rate, mn9_rate in result["mn9"].items()
    ]
    return [
        *sections,
        f"Sugar, with {result['sugar_neurons']} of Shiu et al.'s {len(SUGAR_NEURONS)} neurons:",
        format_markdown_table(("Input (Hz)", "MN9 (Hz)", "Shiu et al., on v630"), rows),
    ]


def _format_count(outcomes: Sequence[float]) -> str:
    """Format how many of `outcomes`, each 0 or 1, are 1."""
    return f"{sum(outcomes):.0f} of {len(outcomes)}"


def _write_episode_media(name: str, agent: GiantFibre, output_directory: Path) -> str:
    """Write the spike raster and the video of one episode, and return Markdown that links them."""
    with make_env(ENV_ID, render_mode="rgb_array") as env:
        raster = brain_figures.draw_spikes(env, agent, output_directory / "spikes.png")
        markdown = f"One episode of {escape_markdown(name)}.\n\n![Its spikes](spikes.png)"
        try:
            brain_figures.save_video(env, agent, raster, output_directory / "escape.mp4")
        except MissingExtraError as error:
            return f"{markdown}\n\nThere is no video: {escape_markdown(str(error))}"
    return f"{markdown}\n\n[The video](escape.mp4)"
