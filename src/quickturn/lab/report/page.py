"""The findings as HTML with inline SVG. It has no scripts, no style attributes and no links out."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from quickturn.lab.report import wording
from quickturn.lab.report.breakdown import PARTS
from quickturn.lab.report.findings import Findings
from quickturn.lab.report.plots import distribution, in_turn, over_time, returns, under_load
from quickturn.lab.report.retention import HEADLINE_DAYS
from quickturn.lab.report.verdict import blamed, covered, held, retained, state, verdict

STYLE_SHEET = Path(__file__).with_name("templates") / "report.css"


def page(findings: Findings) -> str:
    """One file that needs no other."""
    return _templates().get_template("page.html").render(findings=findings)


def fragment(findings: Findings) -> str:
    """An element for another page, which links `STYLE_SHEET`. Its rules reach nothing else."""
    return _templates().get_template("report.html").render(findings=findings)


def _with_code(text: str) -> Markup:
    pieces = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % s if n % 2 else escape(s) for n, s in pieces)


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(STYLE_SHEET.parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    plots = {f.__name__: f for f in (distribution, in_turn, over_time, returns, under_load)}
    say = {f.__name__: f for f in (blamed, covered, held, retained, state, verdict)}
    templates.globals |= {"plots": plots, "say": say, "PARTS": PARTS, "DAYS": HEADLINE_DAYS}
    templates.filters |= {
        "code": _with_code,
        "at": lambda value: f"{value:.2f}%",
        "words": lambda name: name.replace("_", " "),
        **{
            name: getattr(wording, name)
            for name in ("duration", "signed", "percent", "money", "moment", "counted")
        },
    }
    return templates
