"""Seeded damage to bytes, text, archives and JSON. It needs only the standard library."""

import io
import json
import re
import zipfile

ODD_TEXTS = [
    *("", " ", "\0", "\n", "\r", "\t", "\x1b", "\x85", "\u2028", "\u202e", "\ufeff", "\uffff"),
    *("é", "e\u0301", "İ", "ß", "中", "。", "٣", "²", "①", "𝟗", "🙂", "\U0010ffff", "\ufdd1"),
    *("<", ">", "&", '"', "'", "\\", "%", "%s", "{}", "[", "](", "`", "*", "_", "|", "#", "../"),
    *("-1", "0", "1.", ",5", "1e999", "nan", "9" * 20, "9" * 400, "9" * 5000, "&#xD800;", "&#0;"),
]
_ODD_BYTES = [b"\0", b"\xff", b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0" * 8, b"\xed\xa0\x80", b"\x80"]
_ODD_VALUES = [
    *(None, True, False, 0, -1, 0.5, 1 << 31, 1 << 63, 1 << 64, 10**400, 1e308, -1e308, 5e-324),
    *(float("nan"), float("inf"), [], {}, [None], [[]], {"type": None}, {"": {}}, "\ud800", "=="),
    *("a" * 300, "a " * 15_000, *ODD_TEXTS),
]
_NESTED = "<nested>"


def mutated_bytes(random, data):
    for _ in range(random.choice([1, 1, 2, 4])):
        # Headers decide the most.
        start = random.randrange(min(len(data), random.choice([64, 512, len(data)])) + 1)
        end = start + random.choice([0, 1, 1, 4, 16, 200])
        odd, noise = random.choice(_ODD_BYTES), random.randbytes(min(end - start, 4))
        data = random.choice(
            [
                data[:start],
                data[:start] + data[end:],
                data[:end] + data[start:],
                *[data[:start] + new + data[start + len(new) :] for new in (odd, noise)] * 3,
            ]
        )
    return data


def mutated_text(random, text):
    """Words, numbers and signs are dropped, repeated, moved or replaced."""
    parts = re.findall(r"\d+|[^\W\d]+|.", text, re.DOTALL)
    for _ in range(random.choice([1, 2, 4, 12])):
        start, other = random.randrange(len(parts) + 1), random.randrange(len(parts) + 1)
        end, odd = start + random.choice([0, 1, 1, 2, 6]), [random.choice(ODD_TEXTS)]
        repeated = parts[start:end] * random.choice([2, 3, 70])
        parts[start:end] = random.choice([[], odd, odd, repeated, parts[other : other + 5]])
    return "".join(parts)


def mutated_file(random, data):
    """Text stays decodable, and an archive whole, most of the time, so that its reader goes on."""
    if random.random() < 0.15:
        return mutated_bytes(random, data)
    if data.startswith(b"PK"):
        return _mutated_archive(random, data)
    if data.startswith(b"%PDF"):
        return _mutated_pdf(random, data.decode("latin-1")).encode("latin-1", "replace")
    try:
        text = data.decode()
    except UnicodeError:
        return mutated_bytes(random, data)
    if text.startswith("{") and random.random() < 0.7:
        values = map(json.loads, text.splitlines() if text.startswith('{"') else [text])
        return "\n".join(mutated_json(random, value) for value in values).encode()
    if text.startswith("<?xml") and random.random() < 0.8:
        return _mutated_xml(random, text).encode()
    return mutated_text(random, text).encode()


def mutated_json(random, value):
    """As text, since some of what it makes is not valid JSON."""
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        value = _mutated_value(random, value)
    depth = random.choice([20, 190, 3000])
    nested = random.choice(["[" * depth + "]" * depth, '{"a":' * depth + "1" + "}" * depth])
    return json.dumps(value).replace(f'"{_NESTED}"', nested)


def _mutated_value(random, value):
    if isinstance(value, dict | list) and value and random.random() < 0.93:
        changed = value.copy()
        keys = list(value) if isinstance(value, dict) else range(len(value))
        # By their number of values, and seldom the type, without which nothing else is read.
        weights = [0.2 if key == "type" else repr(value[key]).count(":") + 1 for key in keys]
        [key] = random.choices(keys, weights)
        if random.random() < 0.1:
            del changed[key]
        else:
            changed[key] = _mutated_value(random, value[key])
        return changed
    if isinstance(value, str) and random.random() < 0.3:
        return mutated_text(random, value)
    return random.choice([*_ODD_VALUES, *[_NESTED, [value], [value] * 200, {"a": value}] * 3])


def _mutated_xml(random, text):
    """It stays well formed."""
    pieces = r' [\w:]+="[^"]*"|(?<==")[^"]*|<[^<>]*/>|<([\w:]+)\b[^<>]*(?<!/)>.{0,300}?</\1>'
    for _ in range(random.choice([1, 2, 6])):
        start = random.randrange(len(text))
        if found := re.compile(f"{pieces}|(?<=>)[^<>]+(?=<)").search(text, start):
            odd = random.choice([t for t in ODD_TEXTS if t.isprintable() and t[:1] not in '<&"'])
            new = random.choice(["", found[0] * 3 if found[0].startswith("<") else odd])
            text = text[: found.start()] + new + text[found.end() :]
    return text


def _mutated_pdf(random, text):
    """Mostly its coordinates, up to what a 32-bit float cannot hold."""
    odd = [
        "0",
        "-1",
        "0.00001",
        "99999",
        "-99999",
        *(f"{s}{'9' * n}.0" for s in "+-" for n in (20, 39)),
    ]
    text = re.sub(
        r"\d+\.\d+", lambda n: random.choice(odd) if random.random() < 0.02 else n[0], text
    )
    return mutated_text(random, text) if random.random() < 0.5 else text


def _mutated_archive(random, data):
    source, output = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
    chosen = random.choice(source.namelist())
    with zipfile.ZipFile(output, "w") as archive:
        for name in source.namelist():
            if name != chosen:
                archive.writestr(name, source.read(name))
            elif random.random() < 0.95:
                archive.writestr(name, mutated_file(random, source.read(name)))
    return output.getvalue()
