"""libFuzzer on the weights loader, the frame parser and the request handlers."""

import os
import re
import struct
from pathlib import Path

import pytest
from boards import SMALL_SETTINGS
from support import require_program, run_process

from creaturegym import make_agent
from creaturegym.hardware.kinds import KINDS
from creaturegym.hardware.project import CORE_DIRECTORY
from creaturegym.hardware.protocol import Frame, Request
from creaturegym.hardware.weights import pack_weights

WEIGHTS_BYTES = 72 + 32  # consumed from the start of each input as weights


def encode_requests(*pairs):
    return b"".join(bytes([kind, len(payload), 0]) + payload for kind, payload in pairs)


@pytest.mark.slow
def test_core_survives_fuzzing_with_sanitizers(world, tmp_path):
    flags = "-O1", "-g", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"
    sources = Path(__file__).parent / "c" / "fuzz.c", *CORE_DIRECTORY.glob("*.c")
    includes = f"-I{CORE_DIRECTORY}", f"-I{CORE_DIRECTORY / 'include'}"
    run_process(require_program("clang-22"), *flags, *includes, *sources, "-o", tmp_path / "fuzz")

    headers = {
        kind: pack_weights(make_agent(kind, world, **SMALL_SETTINGS[kind]))
        for kind in SMALL_SETTINGS
    }
    headers["sb3"] = headers["mlp"].replace(b"mlp", b"sb3")
    headers["version 1"] = struct.pack("<4s3I", b"BE0W", 1, 2, 2) + bytes(WEIGHTS_BYTES)
    step_request = Request.TICK, struct.pack("<12f", *[0.5] * 12)
    episode = encode_requests(
        (Request.RESET, b"\3" + bytes(11)), step_request, step_request, (Request.SLEEP, b"\1\0\0\0")
    )
    request_inputs = {kind.name: encode_requests((kind, b"\3" + bytes(47))) for kind in Request}
    request_inputs["raw"] = Frame(Request.HELLO, 1, 0, bytes(range(1, 256)) * 3).encode()
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for name, header in headers.items():
        (corpus / name).write_bytes(header[:WEIGHTS_BYTES] + episode)
    for name, request_input in request_inputs.items():
        (corpus / name).write_bytes(headers["being0"][:WEIGHTS_BYTES] + request_input)

    limits = "-seed=1", "-max_len=2500", f"-max_total_time={os.environ.get('FUZZ_SECONDS', 5)}"
    # libFuzzer would count the peak memory that it inherits from pytest as its own.
    memory_limits = "-rss_limit_mb=0", "-malloc_limit_mb=512"
    log = run_process(
        tmp_path / "fuzz",
        *limits,
        *memory_limits,
        "-print_coverage=1",
        corpus,
        cwd=tmp_path,
        timeout=None,
    ).stderr
    print(re.search(r"Done \d+ runs.*", log)[0])
    covered_files = set(
        re.findall(r"^COVERED_FUNC: .* compute_action .*/(\w+)\.c:", log, re.MULTILINE)
    )
    assert len(covered_files) == len(KINDS) - 2  # mlp.c has three kinds
