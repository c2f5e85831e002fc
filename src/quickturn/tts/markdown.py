"""Markdown as plain prose.

A parser would leave the marks of an unfinished sentence in (`**bold`, `[text](ht`), so marks are
dropped wherever they stand, paired or not.
"""

import re

_LINK_MARKS = re.compile(r"\]\((?:[^()\n]|\([^()\n]*\))*+\)?|!(?=\[)|\[\^\w{1,20}\]:?")
_TAG = re.compile(
    r"</?(?:(br|p|div|li|ul|ol|h[1-6]|table|t[rdh])|[abisu]|em|strong|span|code|pre|su[bp]|img)"
    r"(?:\s+[\w-]+=[^<>]{0,200})?\s?/?>"
)
_WRAP = re.compile(r"(?<=[a-z,])\n(?=[a-z])")
_FENCE = re.compile(r"^ {0,8}(?:```|~~~)[\w+#-]*$", re.MULTILINE)
_RULE = re.compile(r"[-=_*|:+\s]*")  # table borders too
_LINE_MARKS = re.compile(r"(?:>\s*|#{1,6}(?:\s+|\Z)|[-+*•]\s+|\[[ xX]\]\s+)*+")
_LIST_NUMBER = re.compile(r"(\A\d{1,2}|: 1)[.)](?= )")
_TIMES = re.compile(r"(?<=\d)(?: \* |\*)(?=\d)")
_ESCAPE = re.compile(r"\\(?=[^\w\s])")
_INLINE_MARKS = re.compile(r"[*`]|~~|(?<![^\W_])_++|_++(?![^\W_])")
_PAUSE = re.compile(r"""[.,;:!?…。，；：！？]["'”’)）]{0,3}\Z""")


def without_targets(text: str) -> str:
    """Drop what a reader would not see: link targets, footnote marks and HTML tags."""
    return _TAG.sub(lambda tag: "\n" if tag[1] else "", _LINK_MARKS.sub("", text))


def prose(text: str) -> str:
    """One line, in which headings, list items and table rows have become sentences."""
    text = _WRAP.sub(" ", _FENCE.sub("", text))
    lines = [_plain(line.strip()) for line in text.split("\n")]
    for index, line in enumerate(lines[:-1]):
        if line and not _PAUSE.search(line[-4:]):
            lines[index] += "."
    return " ".join(lines)


def _plain(line: str) -> str:
    if _RULE.fullmatch(line):
        return ""
    line = _LINE_MARKS.sub("", line, count=1)
    line = ", ".join(filter(None, map(str.strip, line.split("|"))))
    line = _INLINE_MARKS.sub("", _TIMES.sub(" × ", _ESCAPE.sub("", line)))
    return _LIST_NUMBER.sub(r"\1,", line).replace("_", " ").strip()
