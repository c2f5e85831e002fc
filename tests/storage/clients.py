"""A translation server on the test's home, and its clients."""

from contextlib import ExitStack, contextmanager, suppress

import httpx

from quickturn.engine import Engine
from tests.documents.numbered import text_file
from tests.serving import running

PAIR = {"source": "en", "target": "pt"}
FROM_TO = ("--from", "en", "--to", "pt")


class Client(httpx.Client):
    def __init__(self, url, key="none"):
        super().__init__(base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=120)

    def remember(self, text, translation):
        entry = PAIR | {"text": text, "translation": translation}
        self.post("/memory", json=entry).raise_for_status()

    def remembered(self):
        entries = self.get("/memory").raise_for_status().json()["entries"]
        return {entry["text"]: entry["translation"] for entry in entries}

    def make_glossary(self, name="shop"):
        terms = {"entries": "parcel\tembrulho", "entries_format": "tsv"}
        fields = {"name": name, "source_lang": "en", "target_lang": "pt"} | terms
        self.post("/v2/glossaries", json=fields).raise_for_status()

    def glossaries(self):
        listed = self.get("/v2/glossaries").raise_for_status().json()["glossaries"]
        return [glossary["name"] for glossary in listed]

    def submit(self, paragraphs, **fields):
        file = {"file": ("a.txt", text_file(paragraphs))}
        return self.post("/jobs", data=PAIR | fields, files=file).raise_for_status().json()["id"]

    def result(self, job):
        return self.get(f"/jobs/{job}/result", params={"wait": 100}).raise_for_status().text

    def is_refused(self):
        return self.get("/memory").status_code == 403


@contextmanager
def serving(firefox_pair, **settings):
    """Yield a function that makes a client with a key."""
    with ExitStack() as stack:
        engine = Engine(only="translate", translator=str(firefox_pair), **settings)
        url = stack.enter_context(running(stack.enter_context(engine)))
        yield lambda *key: stack.enter_context(Client(url, *key))


def holding(home, text):
    """List the files under a home that hold a text."""
    found = []
    for path in home.rglob("*"):
        with suppress(FileNotFoundError):  # SQLite's log goes with its last connection
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path.name)
    return found
