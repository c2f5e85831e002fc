"""Runs inside schemathesis, and steers what it generates past the first checks.

A made-up language, id or file is refused at once, so most are swapped for real ones.
"""

import atexit
import json
import os
import time
from collections import Counter
from pathlib import Path
from random import Random

import requests
import schemathesis
from mutations import mutated_file, mutated_text

FOLDER, SERVER = Path(os.environ["FUZZ_FOLDER"]), os.environ["FUZZ_SERVER"]
TERMS = {"source_lang": "en", "target_lang": "pt", "entries_format": "tsv"}
TEXT = "Pay <b>$1,299.50</b> by 3 May."
REAL = TERMS | {
    "source": "en",
    "target": "pt",
    "language": "en",
    "target_language": "pt",
    "beam": 2,
    "entries": "door\tporta",
    "dictionaries": [TERMS | {"entries": "door\tporta"}],
    "name": "Shop",
    "alternatives": 1,
    "formality": "default",
    "q": TEXT,
    "s": TEXT,
    "text": TEXT,
    "translation": TEXT,
    "input": "It is 5.",
    "sdp": (FOLDER / "offer.sdp").read_text(),
    "CallSid": "CA1",
    "role": "user",
    "treatment": {"temperature": 1},
    "task": "chat",
    "content": TEXT,
}
UNREAL = {
    *("glossary", "glossary_id", "glossary_ids", "output_format", "encoding", "filename", "area"),
    *("n", "functions", "function_call", "logprobs", "logit_bias", "tool_call_id", "tool_choice"),
    *("modalities", "control", "pairs", "objectives", "session"),
}
FILES = {"/v1/audio": [".wav"], "/v1/images": [".png"], "": [".txt", ".md", ".html", ".srt"]}

random, statuses = Random(int(os.environ["FUZZ_SEED"])), Counter()
atexit.register(lambda: (FOLDER / "statuses.json").write_text(json.dumps([*statuses.items()])))


def steered(value, share):
    if isinstance(value, list):
        return [steered(item, share) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, inner in value.items():
        if random.random() >= share or (isinstance(inner, list) and key == "entries"):
            kept[key] = steered(inner, share)
        elif key in REAL:
            damaged = isinstance(REAL[key], str) and len(REAL[key]) > 7 and random.random() > share
            kept[key] = mutated_text(random, REAL[key]) if damaged else REAL[key]
        elif key not in UNREAL:
            kept[key] = steered(inner, share)
    return kept


def kept_call():
    """The id of a call that has ended. Its record is written a moment after the hang-up."""
    if not (calls := requests.get(f"{SERVER}/v1/calls").json()["data"]):
        made = requests.post(f"{SERVER}/v1/realtime/calls", REAL["sdp"])
        requests.post(f"{SERVER}{made.headers['location']}/hangup")
    deadline_s = time.monotonic() + 60
    while not calls and time.monotonic() < deadline_s:
        calls = requests.get(f"{SERVER}/v1/calls").json()["data"]
    return calls[0]["id"]


def existing(path):
    """The path's parameters and fields that name something which is there."""
    if "/glossaries/" in path:
        made = requests.post(f"{SERVER}/v2/glossaries", json=REAL).json()
        return {"id": made["glossary_id"]}, {}

    if path.startswith(("/jobs/", "/v2/document/", "/download_file/")):
        made = requests.post(f"{SERVER}/v2/document", TERMS, files={"file": ("a.txt", TEXT)})
        id, key = made.json()["document_id"], made.json()["document_key"]
        requests.get(f"{SERVER}/jobs/{id}?wait=60")
        return {"id": id, "secret": f"{id}.{key}"}, {"document_key": key}
    if path.startswith("/experiments/"):
        requests.delete(f"{SERVER}/experiments/trial")
        requests.put(f"{SERVER}/experiments/trial", json={"treatment": REAL["treatment"]})
        return {"name": "trial"}, {}
    if path.startswith("/v1/realtime/calls/"):
        made = requests.post(f"{SERVER}/v1/realtime/calls", REAL["sdp"])
        return {"call_id": made.headers["location"].rpartition("/")[2]}, {}
    if path.startswith("/v1/calls/"):
        return {"call_id": kept_call()}, {}
    if "{assistant}" in path:
        return {"assistant": "desk"}, {}
    trace_id = requests.get(f"{SERVER}/v2/usage").headers["traceparent"].split("-")[1]
    return {"trace_id": trace_id, "name": "app.js" if "assets" in path else "gpt-4"}, {}


@schemathesis.hook
def before_call(context, case, kwargs):
    path, share = case.operation.path, random.choice([0, 0.8, 0.8, 1, 1])
    case.body, case.query = steered(case.body, share), steered(case.query, share)
    if share == 1 and case.operation.label == "POST /translate":  # with so many fields, few pass
        case.body = {name: REAL[name] for name in ("q", "source", "target")}
        case.media_type = "application/json"
    body = case.body if isinstance(case.body, dict) else {}
    if share and case.path_parameters:
        named, fields = existing(path)
        case.path_parameters = {k: named.get(k, v) for k, v in case.path_parameters.items()}
        (body or case.query or {}).update(fields)
    if share and case.headers:
        for name in ("Idempotency-Key", "Last-Event-ID")[: round(share * 2)]:
            case.headers.pop(name, None)
    if share and "file" in body:
        suffix = random.choice(next(kinds for at, kinds in FILES.items() if path.startswith(at)))
        data = (FOLDER / f"sample{suffix}").read_bytes()
        data = data if share == 1 else mutated_file(random, data)
        fields = [(k, (None, str(v))) for k, v in body.items() if k != "file" and v is not None]
        kwargs |= {"files": [*fields, ("file", (f"a{suffix}", data))], "data": None}
    if isinstance(text := body.get("input"), str) and len(text) <= 20_000:
        body["input"] = text[:100]  # the longest that is allowed is hours of speech
    if "messages" in body:  # or a reply would run to the end of the context
        body |= {"max_tokens": 2, "max_completion_tokens": 2}
        if share:
            body.pop("response_format", None)


@schemathesis.hook
def after_call(context, case, response):
    statuses[case.operation.label, response.status_code] += 1
