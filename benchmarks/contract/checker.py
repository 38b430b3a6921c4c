"""`check_task`: checks the contract's rules on an env, and reports the violations."""

import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from creaturegym.benchmarks.contract import env_checks, process_checks, task_checks, vector_checks
from creaturegym.benchmarks.contract.context import CheckContext, ContractError, NotApplicableError
from creaturegym.core.errors import InputError, MissingExtraError, format_unknown_name
from creaturegym.envs.factory import make_env
from creaturegym.envs.registry import get_task
from creaturegym.envs.task import Task

CHECKS = {
    rule.name: rule
    for module in (env_checks, task_checks, vector_checks, process_checks)
    for rule in module.RULES
}
# The status of a rule. A reason follows each prefix.
PASSED = "passed"
NOT_APPLICABLE = "does not apply"
SKIPPED_PREFIX = "skipped: "
FAILED_PREFIX = "broken: "

QUICK_NUM_STEPS = 6
FULL_NUM_STEPS = 25
SUBPROCESS_TIMEOUT = 600  # s


def check_task(
    task: str | Task,
    *,
    quick: bool = False,
    rules: Iterable[str] | None = None,
    env_settings: Mapping[str, Any] | None = None,
) -> dict[str, str]:
    """Check that an env satisfies the contract, and agrees with its `Task`.

    Args:
        task: An env's id, which may be "module:id", or a `Task` that need not be installed.
        quick: Take fewer steps, and skip the slow rules: those that run full episodes,
            render, start processes or use other libraries.
        rules: The names of the rules to check. By default, all.
        env_settings: Arguments of the env.

    Returns:
        For each rule that was checked: "passed", "does not apply", or "skipped: " and what this
        machine lacks, such as torch or a display.

    Raises:
        ContractError: An `AssertionError` that names each violated rule, and says what happened.
    """
    rule_names = _select_rule_names(rules, quick)
    task, spec = _resolve_task(task, env_settings or {})
    num_steps = QUICK_NUM_STEPS if quick else FULL_NUM_STEPS
    statuses = {}
    for name in rule_names:
        run_check = _run_check_in_subprocess if CHECKS[name].needs_subprocess else _run_check
        statuses[name] = run_check(name, task, spec, num_steps)
    violations = [
        f"- {name}: {CHECKS[name].description}\n  But {status.removeprefix(FAILED_PREFIX)}"
        for name, status in statuses.items()
        if status.startswith(FAILED_PREFIX)
    ]
    if violations:
        heading = f"{spec.id} breaks {len(violations)} of {len(rule_names)} rules:"
        raise ContractError("\n".join([heading, *violations]))
    return statuses


def _select_rule_names(rules: Iterable[str] | None, quick: bool) -> list[str]:
    if rules is None:
        return [name for name, rule in CHECKS.items() if not (quick and rule.is_slow)]
    names = [rules] if isinstance(rules, str) else list(rules)
    unknown_names = [name for name in names if name not in CHECKS]
    if unknown_names:
        raise InputError(format_unknown_name("rule", unknown_names[0], CHECKS))
    return names


def _resolve_task(task: str | Task, env_settings: Mapping[str, Any]) -> tuple[Task, EnvSpec]:
    """Return the task's definition, and the spec of its env with `env_settings` applied."""
    if isinstance(task, Task):
        spec = task.to_env_spec()
        return task, replace(spec, kwargs=spec.kwargs | dict(env_settings))
    with make_env(task, **env_settings) as env:
        assert env.spec
        spec = env.spec
    return get_task(spec), spec


def _run_check(rule_name: str, task: Task, spec: EnvSpec, num_steps: int) -> str:
    """Check one rule in this process, and return its status."""
    try:
        with CheckContext(task, spec, num_steps) as context:
            CHECKS[rule_name].check(context)
    except NotApplicableError:
        return NOT_APPLICABLE
    except MissingExtraError as error:
        return f"{SKIPPED_PREFIX}{error}"
    except ContractError as error:
        return f"{FAILED_PREFIX}{error}"
    except Exception as error:  # the env may raise anything
        frame = traceback.extract_tb(error.__traceback__)[-1]
        location = f"{Path(frame.filename).name}, line {frame.lineno}"
        return f"{FAILED_PREFIX}it raised {type(error).__name__} ({location}): {error}"
    return PASSED


def _run_check_in_subprocess(rule_name: str, task: Task, spec: EnvSpec, num_steps: int) -> str:
    """Check one rule in a new process with an empty working directory, and return its status.

    This avoids multiprocessing, which would run the caller's script again.
    """
    if str(spec.entry_point).startswith("__main__:"):
        return f"{SKIPPED_PREFIX}another process cannot import an env from the main script"
    python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with tempfile.TemporaryDirectory() as directory:
        status_path = Path(directory, "status")
        working_directory = Path(directory, "empty")
        working_directory.mkdir()
        try:
            process = subprocess.run(
                [sys.executable, "-m", __name__, status_path],
                input=cloudpickle.dumps((rule_name, task, spec, num_steps)),
                env=os.environ | {"PYTHONPATH": python_path},
                cwd=working_directory,
                capture_output=True,
                timeout=SUBPROCESS_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return f"{FAILED_PREFIX}it did not finish in {SUBPROCESS_TIMEOUT} seconds"
        if process.returncode or not status_path.exists():
            last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            return f"{FAILED_PREFIX}its process ended with code {process.returncode}: {last_line}"
        return status_path.read_text(encoding="utf-8")


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(_run_check(*pickle.load(sys.stdin.buffer)), encoding="utf-8")
