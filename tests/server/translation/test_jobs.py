import io
import json
from urllib.parse import unquote

import deepl
import httpx
import pypdfium2
import pytest
from fpdf import FPDF

from quickturn.documents.formats import open_file
from quickturn.documents.jobs import queue
from tests.documents.formats.samples import book, slides
from tests.documents.numbered import word_file, word_texts

LETTER = b"The house is small.\n"


def upload(client, path="/jobs", name="in.txt", data=LETTER, headers=None, **fields):
    fields = {"source": "en", "target": "de"} | fields
    return client.post(path, files={"file": (name, data)}, data=fields, headers=headers)


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """On a slow machine too, an upload is checked to its end."""
    monkeypatch.setattr(queue, "CHECK_S", 120)


@pytest.fixture
def official(keyed, monkeypatch):
    monkeypatch.setattr(deepl.http_client, "max_network_retries", 0)
    monkeypatch.setattr(deepl.http_client, "min_connection_timeout", 120)
    client = deepl.DeepLClient("ann-key", server_url=keyed)
    yield client
    client.close()


def test_the_official_deepl_client_translates_a_document(official, tmp_path):
    (tmp_path / "合同.docx").write_bytes(word_file(["The house is small."], "The contract"))
    glossary = official.create_glossary("huts", "EN", "DE", {"house": "Hütte"})
    status = official.translate_document_from_filepath(
        tmp_path / "合同.docx",
        tmp_path / "out.docx",
        source_lang="EN",
        target_lang="DE",
        glossary=glossary,
    )
    official.delete_glossary(glossary)
    title, body = word_texts((tmp_path / "out.docx").read_bytes())
    assert (status.done, status.billed_characters) == (True, 31)
    assert ("Vertrag" in title, "Hütte" in body) == (True, True)
    with pytest.raises(deepl.DeepLException, match=r"Bad request.*bad\.docx"):
        official.translate_document(b"PK\3\4", io.BytesIO(), filename="bad.docx", target_lang="DE")


def test_a_pdf_keeps_its_page_through_deepl_and_libretranslate_unless_asked(official, ann):
    document = FPDF(unit="pt", format=(300, 200))
    document.set_font("helvetica", size=11)
    document.add_page()
    document.text(20, 50, "The house is small.")
    original = bytes(document.output())
    result = io.BytesIO()
    official.translate_document(original, result, filename="a.pdf", target_lang="DE")
    results = [result.getvalue()]
    for layout in ({}, {"layout": "reflow"}):
        reply = upload(ann, "/translate_file", "a.pdf", original, **layout)
        results.append(ann.get(reply.json()["translatedFileUrl"]).content)
    pages = [pypdfium2.PdfDocument(data)[0] for data in results]
    assert [page.get_width() for page in pages] == [300, 300, 595]
    assert all("Haus" in page.get_textpage().get_text_range() for page in pages)


def test_deepl_result_needs_both_keys_and_is_503_until_ready(official, ann, bob, model):
    handle = official.translate_document_upload(b"A slow day.", filename="a.txt", target_lang="DE")
    result, key = f"/v2/document/{handle.document_id}/result", {"document_key": handle.document_key}
    assert ann.post(result, json=key).status_code == 503
    assert ann.post(result, json={"document_key": "é" * 32}).status_code == 404
    assert bob.post(result, json=key).status_code == 404
    model.go.set()
    assert ann.get(f"/jobs/{handle.document_id}?wait=50").json()["status"] == "done"
    assert "Tag" in ann.post(result, json=key).text


def test_deepl_client_is_told_why_a_job_failed(official):
    text = "这是一份很重要的合同，请您仔细阅读。".encode()
    with pytest.raises(deepl.DocumentTranslationException, match="seems to be in Chinese"):
        official.translate_document(text, io.BytesIO(), filename="a.txt", target_lang="DE")


def test_libretranslate_takes_the_key_in_the_form_and_gives_a_link_that_needs_none(keyed):
    with httpx.Client(base_url=keyed, timeout=60) as anyone:
        assert upload(anyone, "/translate_file").status_code == 400
        name, page = '../我的 "a;b" #1?.html', b"<p>The house is small.</p>"
        reply = upload(anyone, "/translate_file", name, page, api_key="ann-key", source="auto")
        link = reply.json()["translatedFileUrl"]
        file = anyone.get(link, headers={"sec-fetch-site": "cross-site"})
        assert "Haus" in file.text
        disposition = unquote(file.headers["content-disposition"])
        assert disposition.startswith("attachment; filename*=utf-8''我的 ")
        assert disposition.endswith(" #1?.de.html")
        assert file.headers["content-security-policy"].startswith("sandbox")
        id = link.split("/")[-2].partition(".")[0]
        assert anyone.get(f"/download_file/{id}.wrong/a.html").status_code == 404
        settings = anyone.get("/frontend/settings").json()
        assert settings["filesTranslation"]
        assert {".docx", ".pdf", ".png"} <= set(settings["supportedFilesFormat"])


@pytest.mark.parametrize(
    ("sent", "named"),
    [
        ({"name": "a.exe", "data": b"MZ\0\0"}, "a.exe"),
        ({"name": "a.pdf", "data": b"%PDF-1.7 nothing"}, "a.pdf"),
        ({"name": "a.png", "data": b"\x89PNG\r\n"}, "a.png"),
        ({"target": "ja"}, "no model"),
        ({"source": "auto", "glossary": "unknown"}, "unknown"),
        ({"output_format": "pdf"}, "not as .pdf"),
    ],
)
def test_a_bad_upload_is_refused_at_once_and_not_stored(bob, sent, named):
    for path in "/jobs", "/translate_file":
        reply = upload(bob, path, **sent)
        assert (reply.status_code, named in reply.json()["error"]) == (400, True)
    assert bob.get("/jobs").json() == {"jobs": [], "more": False}


def test_a_request_without_a_file_is_told_so(bob):
    assert "multipart" in bob.post("/jobs?target=de", json={"file": "a"}).json()["error"]


def test_a_job_shows_its_title_and_first_passages_while_it_runs(ann, bob, model):
    data = word_file(
        ["The house costs $250.", "It was a very long and very slow week."], "Contract"
    )
    path = f"/jobs/{upload(ann, name='a.docx', data=data, source='auto').json()['id']}"
    with ann.stream("GET", f"{path}/events") as stream:
        states = (json.loads(line[6:]) for line in stream.iter_lines() if line)
        early = next(state for state in states if state["progress"] > 0.3)
        assert (early["status"], early["source"]) == ("running", "en")
        assert early["title"]["text"] == "Contract"
        assert early["facts"] == [{"kind": "amount", "text": "$250"}]
        ready = ann.get(f"{path}/passages").json()
        assert "Haus" in ready["passages"][1]["translation"]
        assert ann.get(f"{path}/result").status_code == 409
        for method, tail in ("GET", ""), ("GET", "/events"), ("POST", "/cancel"), ("DELETE", ""):
            assert bob.request(method, path + tail).status_code == 404
        model.go.set()
        *_, last = states
    assert (last["status"], last["progress"]) == ("done", 1)
    [rest] = ann.get(f"{path}/passages", params={"cursor": ready["cursor"]}).json()["passages"]
    assert rest["translation"] == word_texts(ann.get(f"{path}/result").content)[2]
    assert bob.get(f"{path}/result").status_code == 404
    assert (ann.delete(path).status_code, ann.get(path).status_code) == (204, 404)


def test_cancelling_stops_the_model(ann, model):
    path = f"/jobs/{upload(ann, data=b'A slow boat.').json()['id']}"
    assert model.waiting.wait(60)
    assert ann.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert model.cancelled.wait(60)
    assert ann.get(f"{path}/result").status_code == 410


def test_a_retried_upload_makes_one_job(ann):
    key = {"idempotency-key": "upload-1"}
    first, again = (upload(ann, headers=key, wait="50").json() for _ in range(2))
    assert (first, first["status"]) == (again, "done")
    assert upload(ann, headers=key, wait="50", data=b"Other words.").status_code == 400


def test_a_job_takes_columns_and_lists_what_to_review(ann, bob):
    table = b"sku,name,note\nAB-1,https://shop.example/a,The house is small.\n"
    job = upload(ann, name="a.csv", data=table, columns="name", wait=50).json()
    review = ann.get(f"/jobs/{job['id']}/review").json()
    assert job["review"] == review
    assert (review["translated_columns"], review["untranslated"]) == (["name"], 1)
    assert review["items"][0]["place"] == "B2"
    assert bob.get(f"/jobs/{job['id']}/review").status_code == 404
    refused = upload(ann, name="a.csv", data=table, keep_columns="colour")
    assert (refused.status_code, "no column called 'colour'" in refused.text) == (400, True)


def test_several_targets_make_a_job_each_or_none(ann):
    before = len(ann.get("/jobs").json()["jobs"])
    assert upload(ann, target="de,xx").status_code == 400
    assert len(ann.get("/jobs").json()["jobs"]) == before
    jobs = upload(ann, target=["de", "en"], wait=50).json()["jobs"]
    assert [(job["target"], job["review"]["already_in_target"]) for job in jobs] == [
        ("de", False),
        ("en", True),
    ]


def test_libretranslate_s_route_keeps_an_existing_translation(ann):
    data = b'{"a": "The house", "b": "The door"}'
    reply = upload(ann, "/translate_file", "en.json", data, existing='{"b": "Das Tor"}').json()
    result = ann.get(reply["translatedFileUrl"]).json()
    assert ("Haus" in result["a"], result["b"], reply["review"]["kept"]) == (True, "Das Tor", 1)


@pytest.mark.parametrize(("name", "make"), [("a.pptx", slides), ("a.epub", book)])
def test_the_official_deepl_client_translates_slides_and_books(official, name, make):
    output = io.BytesIO()
    official.translate_document(make(), output, filename=name, source_lang="EN", target_lang="DE")
    assert open_file(output.getvalue(), name).passages != open_file(make(), name).passages
