"""schemathesis on every operation of /openapi.json."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.fuzzing.samples import DOCUMENTS, offer, picture, recording

PROGRAM = Path(__file__).parents[2] / ".venv-frameworks" / "schemathesis" / "bin" / "schemathesis"
HANG_S = 60
NEVER_SERVED = {
    "GET /openapi.json",  # schemathesis leaves out the address of the description itself
    "POST /v1/calls",  # there is no Twilio account
    "GET /v1/calls/{call_id}/recording",  # and no call has any sound
}
OPTIONS = (
    *("--checks", "not_a_server_error,response_schema_conformance"),
    *("--mode", "all", "--no-shrink", "--continue-on-failure", "--generation-database", "none"),
    *("--suppress-health-check", "all", "--warnings", "off", "--max-redirects", "0"),
)


@pytest.mark.slow
@pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is missing; .ci/run makes it")
def test_no_request_is_a_server_error(whole_server, faults, seed, tmp_path):
    files = DOCUMENTS | {".png": picture("PNG"), ".wav": recording("wav", "pcm_s16le")}
    for suffix, data in files.items():
        (tmp_path / f"sample{suffix}").write_bytes(data)
    (tmp_path / "offer.sdp").write_text(asyncio.run(offer()))
    environment = {
        "PYTHONPATH": str(Path(__file__).parent),
        "SCHEMATHESIS_HOOKS": "schemathesis_hooks",
        "FUZZ_FOLDER": str(tmp_path),
        "FUZZ_SERVER": whole_server,
        "FUZZ_SEED": str(seed),
    }
    url, examples = f"{whole_server}/openapi.json", os.environ.get("FUZZ_ROUNDS", "20")
    command = [PROGRAM, "run", url, *OPTIONS, f"--seed={seed}", f"--max-examples={examples}"]
    # The coverage phase tries each field's edges, and takes minutes.
    command += ["--phases", "coverage,fuzzing" if "FUZZ_ROUNDS" in os.environ else "fuzzing"]
    run = subprocess.run([*command, f"--request-timeout={HANG_S}"], cwd=tmp_path, env=environment)
    assert faults == []
    assert run.returncode == 0
    statuses = json.loads((tmp_path / "statuses.json").read_text())
    served = [(label, count) for (label, status), count in statuses if status < 300]
    print(f"{sum(n for _, n in statuses)} requests, {sum(n for _, n in served)} of them served")
    paths = httpx.get(url).json()["paths"]
    operations = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert operations - {label for label, _ in served} == NEVER_SERVED
