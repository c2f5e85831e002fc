PAIR = {"source": "en", "target": "ro"}


def entry(text, translation):
    return PAIR | {"text": text, "translation": translation}


def test_entries_are_added_used_listed_and_removed_by_their_key(ann, bob):
    def translated():
        return ann.post("/translate", json=PAIR | {"q": "Bye."}).json()["translatedText"]

    entries = [entry("Bye.", "Pa-pa!"), entry("Hello.", "Salut!"), entry("Thanks.", "Mersi!")]
    assert ann.post("/memory", data=entries[0]).json() == {"stored": 1}
    assert ann.post("/memory", json={"entries": entries[1:]}).json() == {"stored": 2}
    assert translated() == "Pa-pa!"
    pages = [ann.get("/memory", params=PAIR | {"limit": 2, "offset": n}).json() for n in (0, 2)]
    assert pages == [
        {"entries": entries[:2], "more": True},
        {"entries": entries[2:], "more": False},
    ]
    assert bob.get("/memory", params=PAIR).json()["entries"] == []
    removals = [c.delete("/memory", params=PAIR | {"text": "Bye."}).json() for c in (bob, ann)]
    assert removals == [{"removed": 0}, {"removed": 1}]
    assert translated() != "Pa-pa!"


def test_a_bad_entry_is_named_and_none_is_stored(bob):
    response = bob.post("/memory", json={"entries": [entry("Yes.", "Da."), entry("No.", " ")]})
    assert (response.status_code, "Entry 2" in response.json()["error"]) == (400, True)
    assert bob.get("/memory", params=PAIR).json()["entries"] == []


def test_a_removal_without_a_text_does_not_empty_the_pair(ann):
    assert "'text' is required" in ann.delete("/memory", params=PAIR | {"text": ""}).json()["error"]


def test_near_matches_are_offered_to_their_key_and_not_applied(ann, bob):
    pair = {"source": "en", "target": "de"}
    entry = {"text": "The lamp comes in a red box.", "translation": "Roter Karton."}
    ann.post("/memory", json=pair | entry).raise_for_status()
    asked = "The lamp comes in a big box."
    offered = [entry | {"sentence": asked, "target": "de", "score": 88}]
    reply = ann.post("/translate", json=pair | {"q": asked, "near_matches": 3}).json()
    assert reply["near_matches"] == offered and reply["translatedText"] != entry["translation"]
    searches = [http.get("/memory/search", params=pair | {"text": asked}) for http in (ann, bob)]
    assert [search.json()["near_matches"] for search in searches] == [offered, []]
    assert ann.post("/translate", json=pair | {"q": asked, "near_matches": 11}).status_code == 400
    ann.request("DELETE", "/memory", json=pair | entry).raise_for_status()
