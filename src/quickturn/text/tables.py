"""WRITE ME"""

import re

SEPARATORS = "\t,;"
DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)  # Excel's
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|(?:REF|VALUE|DIV/0|NULL|NUM|SPILL|CALC)!|NAME\?)")
# A spreadsheet would run these as a formula, or show them as an error, but for an apostrophe.
FORMULA = re.compile(rf"'*(?:[=+\-@＝＋－＠]|{SPREADSHEET_ERROR.pattern}\Z)")
