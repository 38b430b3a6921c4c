"""The `creaturegym board` commands. Each imports its dependencies lazily, for a fast start."""

import json
import sys
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from creaturegym.cli import output
from creaturegym.cli.options import (
    AgentOption,
    AgentPairs,
    AsJson,
    EnvPairs,
    Overwrite,
    Seed,
    parse_pairs,
)
from creaturegym.core.errors import InputError
from creaturegym.core.files import atomic_create, expand_user_path, raise_if_exists
from creaturegym.core.formatting import format_key_values
from creaturegym.core.seeding import create_agent_rng, derive_agent_seed, validate_seed

if TYPE_CHECKING:
    from creaturegym.agents.protocols import Agent
    from creaturegym.envs.being0.env import Being0World
    from creaturegym.hardware.board import Status

DEFAULT_ENV_ID = "Being0World-v2"
PortOption = Annotated[str, typer.Option(metavar="PORT", help="Such as /dev/ttyACM0, or a URL.")]
EnvOption = Annotated[str, typer.Option("--env", metavar="ENV", help="A single-agent being.0 env.")]
SensorPairs = Annotated[
    list[str] | None,
    typer.Option(
        "--env-set",
        metavar="KEY=VALUE",
        help="The setting camera or dim_panels. [default: as the agent was trained]",
    ),
]

app = typer.Typer(help="being.0 on an ESP32-S3, or on a virtual one.", no_args_is_help=True)


def _make_being0_env(env_id: str, pairs: list[str] | None = None) -> Being0World:
    from creaturegym.envs.being0.env import Being0World
    from creaturegym.envs.factory import make_env

    env = make_env(env_id, **parse_pairs(pairs)).unwrapped
    if not isinstance(env, Being0World):
        raise InputError(f"--env must be a single-agent being.0 env, got {env_id!r}")
    return env


def _print_note(text: str) -> None:
    print(f"Note: {text}", file=sys.stderr)


def _make_board_agent(
    spec: str, env_id: str, pairs: list[str] | None, sensor_overrides: dict[str, Any]
) -> Agent:
    """Build the agent, and print a note if it was trained with other env settings."""
    from creaturegym.agents.factory import make_agent
    from creaturegym.envs.factory import make_env
    from creaturegym.hardware.sensors import resolve_sensors
    from creaturegym.rollouts.env_utils import get_training_differences

    with output.redirect_stdout_to_stderr():
        agent = make_agent(spec, _make_being0_env(env_id), **parse_pairs(pairs))
    with make_env(env_id, **asdict(resolve_sensors(agent, sensor_overrides))) as env:
        if differences := get_training_differences(agent, env):
            _print_note(
                f"the agent was trained with other env settings: {format_key_values(differences)}"
            )
    return agent


def _prompt_choice(question: str, choices: Sequence[str]) -> str:
    """Prompt until the input is a prefix of one of `choices`. With no choices, wait for Enter."""
    if not choices:
        return str(typer.prompt(question, default="", show_default=False))
    while True:
        answer = typer.prompt(f"{question} ({', '.join(choices)})").strip().lower()
        for choice in choices:
            if answer and choice.startswith(answer):
                return choice


def _validate_output_path(out: Path, suffixes: Sequence[str], overwrite: bool) -> Path:
    """Check `--out` before any slow work, and return it with `~` expanded."""
    path = expand_user_path(out)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out must end in {' or '.join(suffixes)}, got {str(out)!r}")
    if not overwrite:
        raise_if_exists(path)
    return path


def _report_lost_records(status: Status) -> None:
    if status.records_lost:
        print(f"The SD card has lost {status.records_lost} records since the board booted")


@app.command("virtual")
def virtual_command(
    agent: AgentOption = "builtin:kalman",
    storage: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Persists the records and policy.")
    ] = None,
    real_time: Annotated[bool, typer.Option("--real-time", help="Run at 10 Hz.")] = False,
    sovereign: Annotated[
        bool, typer.Option("--sovereign", help="Boot as if the jumper were closed.")
    ] = False,
    socket: Annotated[
        bool, typer.Option("--socket", help="Serve on a loopback socket, as on Windows.")
    ] = False,
    fault_pairs: Annotated[
        list[str] | None,
        typer.Option("--fault", metavar="KEY=VALUE", help="Such as swap_panels=true. Repeatable."),
    ] = None,
    env_id: EnvOption = DEFAULT_ENV_ID,
    agent_pairs: AgentPairs = None,
    sensor_pairs: SensorPairs = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the --storage file with empty storage.")
    ] = False,
) -> None:
    """Serve the firmware's core on a pseudo-terminal, whose path is printed first."""
    from creaturegym.core.settings import configure
    from creaturegym.hardware.virtual.board import VirtualBoard, open_storage
    from creaturegym.hardware.virtual.faults import Faults
    from creaturegym.hardware.virtual.library import load_core
    from creaturegym.hardware.virtual.server import PtyEndpoint, SocketEndpoint, serve_forever
    from creaturegym.hardware.weights import pack_weights

    overrides = parse_pairs(sensor_pairs)
    weights = pack_weights(_make_board_agent(agent, env_id, agent_pairs, overrides), overrides)
    faults = configure(Faults, parse_pairs(fault_pairs), "fault")
    core = load_core()  # before the storage file is created or replaced
    storage_context = (
        open_storage(expand_user_path(storage), overwrite) if storage else nullcontext()
    )
    with storage_context as storage_array:
        virtual_board = VirtualBoard(
            weights, storage_array, lockstep=not real_time, core=core, faults=faults
        )
        virtual_board.body.step()  # compiles the kernels before a host connects
        virtual_board.body.reset_episode(0, asdict(_make_being0_env(env_id).options))
        if sovereign:
            virtual_board.start_standalone(noise_seed=0)
        endpoint = SocketEndpoint() if socket or sys.platform == "win32" else PtyEndpoint()
        print(endpoint.port, flush=True)
        serve_forever(virtual_board, endpoint)


@app.command("flash")
def flash_command(
    port: PortOption,
    agent: AgentOption,
    before: Annotated[str, typer.Option(help="Or usb-reset, or no-reset.")] = "default-reset",
    after: Annotated[str, typer.Option(help="Or watchdog-reset, or no-reset.")] = "hard-reset",
    env_id: EnvOption = DEFAULT_ENV_ID,
    agent_pairs: AgentPairs = None,
    sensor_pairs: SensorPairs = None,
) -> None:
    """Write an agent to the board's weights partition, and verify it."""
    from creaturegym.hardware.flash import flash_weights
    from creaturegym.hardware.weights import pack_weights

    overrides = parse_pairs(sensor_pairs)
    weights = pack_weights(_make_board_agent(agent, env_id, agent_pairs, overrides), overrides)
    partition = flash_weights(port, weights, before, after)
    print(f"Wrote and verified {len(weights):,} bytes at {partition.offset:#x}")


@app.command("check")
def check_command(
    port: PortOption,
    ticks: Annotated[int, typer.Option(min=1, max=10**6)] = 3750,
    as_json: AsJson = False,
) -> None:
    """Check that the board's agent is bit-exact with the host's, and report its time and memory."""
    from creaturegym.hardware import BoardAgent, BoardError
    from creaturegym.hardware.parity import check_parity

    with closing(BoardAgent(port, recording=False)) as agent:
        results = check_parity(agent, ticks)
    print(json.dumps(results) if as_json else output.format_summary(results))
    if results["ticks_that_differ"] or not results["learned_the_same"]:
        raise BoardError("the board's results differ from the host's")


@app.command("sleep")
def sleep_command(port: PortOption) -> None:
    """Replay the board's new records to learn from them, and store the policy."""
    from creaturegym.hardware import Board

    with Board(port) as board:
        status = board.run_replay()
    print(f"Learned from {status.records_learned} records; stored generation {status.generation}")
    _report_lost_records(status)


@app.command("calibrate")
def calibrate_command(port: PortOption, as_json: AsJson = False) -> None:
    """Measure the panels, meter, camera and motors, and store the corrections on the board."""
    from creaturegym.hardware import Board
    from creaturegym.hardware.calibration import (
        InteractiveOperator,
        VirtualOperator,
        calibrate_board,
    )

    with Board(port) as board, output.redirect_stdout_to_stderr():
        operator = (
            VirtualOperator(board, print)
            if board.info.is_virtual
            else InteractiveOperator(_prompt_choice)
        )
        calibration, env_settings, currents = calibrate_board(board, operator)
    miswiring_names = [str(flag.name).lower() for flag in calibration.miswiring]
    results = calibration._asdict() | {"miswiring": miswiring_names}
    results |= currents | {"camera": board.info.describe_camera()}
    if currents["lamp_current_milliamps"] <= currents["board_draw_milliamps"]:
        _print_note(
            "the board draws more current than the lamp supplies, so the battery discharges even "
            "at the lamp. Calibration corrects the observed current, but not the charge"
        )
    if as_json:
        print(json.dumps(results | {"env_settings": env_settings}))
        return
    print(output.format_summary(results | {"miswiring": ", ".join(miswiring_names) or "none"}))
    print("\nStored on the board. To make the simulation match it, train with:")
    print(*(f"--env-set {name}={json.dumps(value)}" for name, value in env_settings.items()))


@app.command("records")
def records_command(
    port: PortOption,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .csv table, or a .png, .svg or .pdf plot.")
    ],
    life: Annotated[
        int | None,
        typer.Option(min=1, help="1 is the oldest. [default: all in a table, the last in a plot]"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Download the board's records, or plot one episode."""
    from creaturegym.benchmarks.being0_plot import SUFFIXES, plot_episode
    from creaturegym.hardware import Board
    from creaturegym.hardware.protocol import Region
    from creaturegym.hardware.records import (
        RING_BYTES,
        parse_valid_records,
        split_episodes,
        write_csv,
    )

    path = _validate_output_path(out, (".csv", *SUFFIXES), overwrite)
    is_plot = path.suffix.lower() in SUFFIXES
    with Board(port) as board:
        records = parse_valid_records(board.read_region(Region.RECORDS, RING_BYTES))
        status = board.get_status()
    episodes = split_episodes(records)
    episode_number = life or max(1, len(episodes))
    if is_plot or life:
        if episode_number > len(episodes):
            raise InputError(
                f"cannot select --life {episode_number}: the board has records of "
                f"{len(episodes)} episodes"
            )
        records = episodes[episode_number - 1]
    if is_plot:
        title = f"Life {episode_number} of the {len(episodes)} on the board"
        plot_episode(records, path, title, overwrite)
    else:
        write_csv(records, path, overwrite)
    print(f"Saved {len(records)} records to {out}")
    _report_lost_records(status)


@app.command("live")
def live_command(
    port: PortOption,
    ticks: Annotated[int, typer.Option(min=0, max=2**31, help="0 is no limit.")] = 3750,
    sleep_every: Annotated[int, typer.Option(min=0, max=2**31, help="Steps; 0 is never.")] = 2500,
    learn_awake: Annotated[bool, typer.Option(help="Learn online, not only by replay.")] = True,
    seed: Seed = 0,
    env_id: EnvOption = DEFAULT_ENV_ID,
    env_pairs: EnvPairs = None,
) -> None:
    """Start a standalone episode, which continues without the host. The motors will move."""
    from creaturegym.core.splitmix import draw_state
    from creaturegym.hardware import Board
    from creaturegym.hardware.power import check_battery_power, is_draw_calibrated
    from creaturegym.hardware.protocol import Flag
    from creaturegym.hardware.sensors import SensorSettings, describe_sensor_mismatch

    options = _make_being0_env(env_id, env_pairs).options
    explicit_settings = {
        name: vars(options)[name] for name in parse_pairs(env_pairs).keys() & vars(options)
    }
    noise_seed = int(draw_state(create_agent_rng(derive_agent_seed(validate_seed(seed)))))
    with Board(port) as board:
        board.require_agent()
        info = board.info
        flashed_settings = asdict(SensorSettings.from_traits(info.traits))
        options = replace(options, **flashed_settings | explicit_settings)
        sensors = SensorSettings.from_options(options)
        if mismatch := describe_sensor_mismatch(info, sensors):
            _print_note(mismatch)
        if not is_draw_calibrated(info) and (info.calibration_version or not info.is_virtual):
            _print_note("the board's draw and camera are not calibrated: run `board calibrate`")
        check_battery_power(board)
        flags = Flag.RECORDING | sensors.to_flags()
        if learn_awake:
            flags |= Flag.LEARNING
        board.start_standalone_episode(flags, ticks, sleep_every, noise_seed, seed, asdict(options))
    print("Started the episode. See `board status`, and end it with `board stop`.")


@app.command("status")
def status_command(port: PortOption, as_json: AsJson = False) -> None:
    """Show the board's mode, agent, sensors and counters."""
    from creaturegym.hardware import Board
    from creaturegym.hardware.power import is_draw_calibrated
    from creaturegym.hardware.protocol import ResetReason
    from creaturegym.hardware.sensors import SensorSettings

    with Board(port) as board:
        status = board.get_status()
    info = board.info
    results: dict[str, Any] = {
        "creature": info.kind if info.has_agent else None,
        "card": info.has_ring,
        "camera": info.describe_camera(),
    }
    for name, value in asdict(SensorSettings.from_traits(info.traits)).items():
        results[f"uses_{name}"] = value if info.has_agent else None
    results |= status._asdict()
    results |= {"mode": status.mode.name.lower(), "last_sleep": status.last_sleep.name.lower()}
    results["draw_calibrated"] = is_draw_calibrated(info)
    is_known_reason = info.reset_reason in ResetReason
    reset_reason = ResetReason(info.reset_reason) if is_known_reason else ResetReason.UNKNOWN
    results["reset_reason"] = reset_reason.name.lower()
    print(json.dumps(results) if as_json else output.format_summary(results))


@app.command("stop")
def stop_command(port: PortOption) -> None:
    """Stop the motors, and end any episode."""
    from creaturegym.hardware import Board

    with Board(port) as board:
        board.stop()


@app.command("header")
def header_command(
    agent: AgentOption,
    out: Annotated[Path, typer.Option(metavar="FILE.h")],
    env_id: EnvOption = DEFAULT_ENV_ID,
    agent_pairs: AgentPairs = None,
    sensor_pairs: SensorPairs = None,
    overwrite: Overwrite = False,
) -> None:
    """Export an agent as C source."""
    from creaturegym.hardware.weights import format_c_header

    path = _validate_output_path(out, (".h",), overwrite)
    overrides = parse_pairs(sensor_pairs)
    source = format_c_header(_make_board_agent(agent, env_id, agent_pairs, overrides), overrides)
    with atomic_create(path, overwrite) as temporary_path:
        temporary_path.write_text(source, encoding="utf-8")
    print(f"Saved {out}")


@app.command("project")
def project_command(
    out: Annotated[Path, typer.Option(metavar="DIR")], overwrite: Overwrite = False
) -> None:
    """Export the firmware as an ESP-IDF project."""
    from creaturegym.hardware.project import write_project

    write_project(expand_user_path(out), overwrite)
    print(f"Saved {out}")
