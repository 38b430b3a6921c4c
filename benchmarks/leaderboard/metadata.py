"""The category, training cost and description that a row gives for its agent."""

import inspect
from typing import Any

from creaturegym.agents.protocols import Agent, Freezable, HasCategory, HasTrainingCost, Privileged
from creaturegym.agents.serialization import AgentMetadata

SCRIPTED = "scripted"
PRIVILEGED = "privileged"
UNTRAINED = "untrained"
NOT_STATED = "not stated"
ONLINE_LEARNER = "learns within its life"
CATEGORIES_WITHOUT_TRAINING = SCRIPTED, PRIVILEGED, UNTRAINED, ONLINE_LEARNER


def describe_agent(agent: Agent, metadata: AgentMetadata, was_built: bool) -> dict[str, str]:
    """Return a row's `category`, `training_cost` and `description`.

    `was_built` is false if the user passed the agent object itself, not a spec or a factory.
    """
    is_trained = metadata.is_trained
    category = _get_category(agent, is_trained)
    if category == UNTRAINED and not was_built:  # the user may have set its weights
        category = NOT_STATED

    declared_cost = agent.training_cost if isinstance(agent, HasTrainingCost) else ""
    is_free = category in CATEGORIES_WITHOUT_TRAINING and not is_trained
    default_cost = "none" if is_free else NOT_STATED
    training_cost = declared_cost or _format_training_cost(metadata.training) or default_cost

    description = inspect.cleandoc(type(agent).__doc__ or "").partition("\n")[0]
    if is_trained:
        description = f"A saved {metadata.kind}. {description}"
    return {"category": category, "training_cost": str(training_cost), "description": description}


def _get_category(agent: Agent, is_trained: bool) -> str:
    declared_category = str(agent.category) if isinstance(agent, HasCategory) else NOT_STATED
    if isinstance(agent, Privileged):
        return PRIVILEGED
    # Training or online learning overrides only these three.
    if declared_category not in (SCRIPTED, UNTRAINED, NOT_STATED):
        return declared_category
    if isinstance(agent, Freezable):
        return f"trained, and {ONLINE_LEARNER}" if is_trained else ONLINE_LEARNER
    return "trained" if is_trained else declared_category


def _format_training_cost(training: Any) -> str:
    """Format each run of a training record, earliest first. A user's record may be any JSON."""
    match training:
        case {"trainer": str(name), "summary": {"cpu_seconds": int(seconds) | float(seconds)}}:
            cost = f"{name} {seconds / 60:.1f} CPU-min"
        case {"trainer": str(name)}:
            cost = name
        case _:
            return ""
    earlier_cost = _format_training_cost(training.get("started_from"))
    return ", then ".join(filter(None, (earlier_cost, cost)))
