"""A document of each format, and an image, from a file to its translated file."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.sweep.author import Author, is_translation
from benchmarks.sweep.bench import PATIENCE_S, Bench, Feature
from benchmarks.sweep.writing import FORMATS, picture


@dataclass(frozen=True)
class Original:
    text: str
    path: Path

    @property
    def output(self) -> Path:
        return self.path.with_stem("translated")


def _saved(
    suffix: str, write: Callable[[Sequence[str]], bytes], bench: Bench, sentences: list[str]
) -> Original:
    (path := bench.folder / f"original.{suffix}").write_bytes(write(sentences))
    return Original(" ".join(sentences), path)


def _document(suffix: str, bench: Bench, author: Author, sentences: int) -> Original:
    return _saved(suffix, FORMATS[suffix].write, bench, author.orders(sentences))


def _image(bench: Bench, author: Author, sentences: int) -> Original:
    return _saved("png", picture, bench, author.sentences(sentences))


def _is_real_document(_: Bench, original: Original, data: bytes) -> bool:
    return is_translation(original.text, FORMATS[original.path.suffix[1:]].read(data))


def _is_real_image(bench: Bench, original: Original, data: bytes) -> bool:
    return is_translation(original.text, " ".join(p.text for p in bench.engine.read_image(data)))


def _in_python(bench: Bench, original: Original) -> bytes:
    bench.engine.translate_file(original.path, original.output, to=bench.to)
    return original.output.read_bytes()


def _by_command(bench: Bench, original: Original) -> bytes:
    bench.command("translate", "--to", bench.to, "--file", original.path, "-o", original.output)
    return original.output.read_bytes()


def _as_job(bench: Bench, original: Original) -> bytes:
    job = bench.upload("/jobs", original.path, target=bench.to).json()
    return bench.http.get(f"/jobs/{job['id']}/result", params={"wait": PATIENCE_S}).content


def _image_over_http(bench: Bench, original: Original) -> bytes:
    fields = {"target": bench.to, "response_format": "image"}
    return bench.upload("/v1/images/translations", original.path, **fields).content


def features() -> Iterator[Feature[Original, bytes]]:
    yield Feature(
        *("image", 2, "sentences", _image, _is_real_image),
        {"python": _in_python, "cli": _by_command, "http": _image_over_http},
    )
    for suffix in FORMATS:
        yield Feature(
            *(f"file-{suffix}", 12, "sentences", partial(_document, suffix), _is_real_document),
            {"python": _in_python, "cli": _by_command, "http": _as_job},
        )
