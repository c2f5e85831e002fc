"""Dates, times, money, measures and codes in Chinese characters, as they are read aloud.

Rules run in order, most specific first, and the last leaves no digit behind.
"""

import re
import unicodedata

from quickturn.text.scripts import HAN_CHARACTER
from quickturn.tts.rules import Match, RewriteRules, any_of

_DIGITS = "零一二三四五六七八九"
_SPELL = str.maketrans("0123456789.", _DIGITS + "点")
_MAX_CARDINAL_DIGITS = 16

_CURRENCIES = {
    **dict.fromkeys(("¥", "￥", "CN¥", "CNY", "RMB"), "元"),
    **dict.fromkeys(("$", "US$", "USD"), "美元"),
    **dict.fromkeys(("HK$", "HKD"), "港元"),
    "€": "欧元", "EUR": "欧元", "£": "英镑", "GBP": "英镑", "JPY": "日元", "NT$": "新台币",
    "A$": "澳元", "C$": "加元", "₩": "韩元", "₹": "卢比", "₽": "卢布",
}  # fmt: skip
_UNITS = {
    "mm": "毫米", "cm": "厘米", "m": "米", "km": "公里", "m²": "平方米", "㎡": "平方米",
    "km²": "平方公里", "m³": "立方米", "mg": "毫克", "g": "克", "kg": "公斤", "ml": "毫升",
    "mL": "毫升", "L": "升", "ms": "毫秒", "s": "秒", "min": "分钟", "h": "小时", "W": "瓦",
    "kW": "千瓦", "kWh": "千瓦时", "V": "伏", "mAh": "毫安时", "Hz": "赫兹", "°": "度",
    "°C": "摄氏度", "℃": "摄氏度", "°F": "华氏度", "℉": "华氏度",
}  # fmt: skip
_SIGNS = {"+": "加", "÷": "除以", "=": "等于", **dict.fromkeys("×x*", "乘")}

# A number starts and ends only outside a longer one.
_START = r"(?<![\d.])(?<!\d[,:/])"
_END = r"(?!\d|[.,:/]\d)"
_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,16})(?:\.\d{1,16})?(?!\d)"
_TO = r" ?[-–—~～] ?"
_YEAR = r"(?:1[5-9]|20)\d\d"
# Before these, 2 is 两.
_COUNTED = (
    "[个個位名人只隻件条條张張本次遍天周週岁歲年点點块塊元毛角瓶杯箱包盒份双雙台辆輛套间間种種款笔筆"
    "家项項倍斤克米升秒瓦万萬亿億千百](?![级級])|小[时時]|分[钟鐘]|公[里斤]|[厘毫]米|星期|[美欧歐港日]元"
)
# After these, digits are a code and not an amount.
_LABEL = (
    "(?:[单單账帳賬卡尾编編型序][号號]|[号號验驗证證密代编編][码碼]|[电電][话話]|手[机機]号?|[热熱][线線]"
    "|分[机機]|[邮郵][编編]|房[间間]号?|[拨撥]打|#)"
)
_DIALLED = re.compile("[电電][话話]|[机機]|[线線]|打")
_WIDE = re.compile("[０-９Ａ-Ｚａ-ｚ％＋＝／¼-¾⅐-⅞]|(?<=[0-9０-９])[．：－](?=[0-9０-９])")

_rules = RewriteRules()
_rule = _rules.rule
_rewrite = _rules.rewrite


def read(text: str) -> str:
    """Return the text with every number written in the characters that are said for it."""
    text = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]).replace("⁄", "/"), text)
    return _rules.apply(text) if re.search("[0-9]", text) else text


def number(written: str) -> str:
    """Read a plain number: 1,280.5 is 一千二百八十点五."""
    whole, point, decimals = written.replace(",", "").partition(".")
    words = _cardinal(int(whole)) or "零"
    words = re.sub("^一十", "十", words)
    words = re.sub("^二(?=[千万亿])|(?<=[万亿])二(?=千)", "两", words)
    return words + (point + decimals).translate(_SPELL)


def _cardinal(value: int) -> str:
    for size, name in (10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十"):
        if value >= size:
            high, low = divmod(value, size)
            skipped_place = "零" if 0 < low < size // 10 else ""
            return _cardinal(high) + name + skipped_place + _cardinal(low)
    return _DIGITS[value] if value else ""


def _code(digits: str, *, dialled: bool = False) -> str:
    """Read digit by digit, with a breath between groups. In a telephone number, 1 is 幺."""
    digits = re.sub(r"^(1\d\d)(\d{4})(\d{4})$", r"\1 \2 \3", digits)  # a mobile number
    parts = []
    for group in re.findall(r"\d+", digits):
        parts += [group] if len(group) < 7 else re.findall(".{1,4}", group)
    words = "、".join(parts).translate(_SPELL)
    return words.replace("一", "幺") if dialled else words


@_rule(rf"{_START}({_YEAR})([-/.])(1[0-2]|0?[1-9])\2(3[01]|[12]\d|0?[1-9]){_END}T?")
def _date(match: Match) -> str:
    return f"{match[1].translate(_SPELL)}年{number(match[3])}月{number(match[4])}日"


@_rule(rf"{_START}(?:({_YEAR})(?:{_TO}|[至到]))?({_YEAR}) ?(?=[财財学學]?年|款)")
def _years(match: Match) -> str:
    return "到".join(year.translate(_SPELL) for year in match.groups() if year)


# 03月 is 3月, and a dash between two times is "to".
_rewrite(rf"{_START}0(\d)(?=[月日号號点點时時])", r"\1")
_rewrite(rf"(?<=\d:\d\d){_TO}(?=\d\d?:\d\d)", "到")


@_rule(rf"{_START}([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d))?{_END}(?:分(?![钟鐘]))?")
def _time(match: Match) -> str:
    hour = int(match[1])
    minutes = int(match[2])
    seconds = int(match[3] or 0)
    words = ("两" if hour == 2 else number(match[1])) + "点"
    if minutes or seconds:
        zero = "零" if 0 < minutes < 10 else ""
        words += f"{zero}{number(match[2])}分"
    return words + (f"{number(match[3])}秒" if seconds else "")


@_rule(
    rf"""(?x) {_START} (?:
      \+\d{{1,3}} (?:[ -]?\d){{7,14}} | 1[3-9]\d [ -]? \d{{4}} [ -]? \d{{4}}
    | (?: 0\d{{2,3}}- | [(（]0\d{{2,3}}[)）][ ]? ) \d{{7,8}} | [48]00 -? \d{{3,4}} - \d{{3,4}}
    ) {_END}"""
)
def _telephone(match: Match) -> str:
    plus = "加" if match[0].startswith("+") else ""
    return plus + _code(match[0], dialled=True)


@_rule(rf"({_LABEL}[是为為:： ]{{0,3}})(\d{{3,}}+(?:[ -]\d{{3,}}+)*+)(?![.,]\d|{_COUNTED})")
def _labelled_code(match: Match) -> str:
    return match[1] + _code(match[2], dialled=bool(_DIALLED.search(match[1])))


@_rule(rf"{_START}(?:\d{{2,6}}(?:-\d{{2,6}}){{2,7}}|\d{{4}}(?: \d{{3,4}}){{2,4}}){_END}")
def _grouped_code(match: Match) -> str:
    return _code(match[0])


# Versions, temperatures below zero, negative numbers, arithmetic, fractions and scores.
_rewrite(rf"{_START}\d{{1,4}}(?:\.\d{{1,4}}){{2,5}}(?!\d)", lambda m: m[0].translate(_SPELL))
_rewrite(r"(?<![\dA-Za-z%％年月日号號点點元度])[-−](?=\d[-\d.~～到至]{0,12} ?[°℃度])", "零下")
_rewrite(r"(?<![\dA-Za-z%％年月日号號点點元度℃ ])[-−](?=[$€£¥￥]?\d)|(?<=[^\d] )[-−](?=\d)", "负")
_rewrite(r"(?<=\d) ?[-−](?=[\d. ]{1,20}=) ?", "减")
_rewrite(r"(?<=\d) ?([+×x*÷=]) ?(?=[\d负])", lambda sign: _SIGNS[sign[1]])
_rewrite(rf"{_START}(\d{{1,4}})/(\d{{1,4}}){_END}", lambda m: f"{number(m[2])}分之{number(m[1])}")
_rewrite(r"(?<=\d):(?=\d)", "比")

_SYMBOL = any_of(_CURRENCIES)


@_rule(
    rf"{_START}(?:(?P<low>{_NUMBER}){_TO})?(?P<amount>{_NUMBER})(?P<size>[万萬亿億]?)"
    rf" ?(?P<symbol>{_SYMBOL})(?![A-Za-z]| ?\d)"
)
@_rule(
    rf"(?<![A-Za-z])(?P<symbol>{_SYMBOL}) ?(?:(?P<low>{_NUMBER}){_TO}(?:{_SYMBOL})?)?"
    rf"(?P<amount>{_NUMBER})(?P<size>[万萬亿億]{{0,2}})(?: ?[美欧歐港日]?元)?"
)
def _money(match: Match) -> str:
    name = _CURRENCIES[match["symbol"]]
    amount = match["amount"].removesuffix(".00")
    whole, _, cents = amount.partition(".")
    if name == "元" and len(cents) == 2 and not (match["size"] or match["low"]):
        return _yuan_jiao_fen(whole, int(cents[0]), int(cents[1]))
    low = f"{_quantity(match['low'])}到" if match["low"] else ""
    return f"{low}{_quantity(amount)}{match['size']}{name}"


def _yuan_jiao_fen(yuan: str, jiao: int, fen: int) -> str:
    words = f"{_quantity(yuan)}元" if yuan.strip("0") else ""
    if jiao:
        words += f"{_DIGITS[jiao]}角"
    elif words:
        words += "零"
    if fen:
        words += f"{_DIGITS[fen]}分"
    return words


def _quantity(amount: str) -> str:
    return "两" if amount == "2" else number(amount)


@_rule(rf"{_START}(?:({_NUMBER})[%‰]?{_TO})?({_NUMBER}) ?([%‰])")
def _percentage(match: Match) -> str:
    parts_of = "百分之" if match[3] == "%" else "千分之"
    return "到".join(parts_of + number(amount) for amount in match.group(1, 2) if amount)


# Units, "per", codes after letters, ranges, room numbers, and 两 before a measure word.
_UNIT = any_of(_UNITS)
_rewrite(
    rf"(?<![A-Za-z\d.])({_NUMBER}) ?({_UNIT})(?:/({_UNIT}))?(?![A-Za-z])",
    lambda m: m[1] + "每".join(_UNITS[unit] for unit in m.groups()[1:] if unit),
)
_rewrite(r"(?<=[元块塊里米克斤次])/(?=(.))", lambda m: "每" if HAN_CHARACTER.match(m[1]) else "/")
_rewrite(r"(?<=[A-Za-z])-?(\d{3,}+)(?!\.\d)|(?<=[A-Za-z])-(?=\d)", lambda m: _code(m[1] or ""))
_rewrite(rf"(?<=[\d年月日号號点點分元度]){_TO}(?=[\d零负])", "到")
_rewrite(r"(?<![\d.])(?<!\d,)\d{3,4}(?= ?(?:室|房[间間]|号房|號房))", lambda m: _code(m[0]))
_rewrite(rf"(?<![\d.第A-Za-z])(?<!第 )(?<!\d,)2(?= ?(?:{_COUNTED}))", "两")


@_rule(r"\d{1,3}(?:,\d{3}){1,4}(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")
def _bare_number(match: Match) -> str:
    whole, point, decimals = match[0].partition(".")
    is_amount = (
        point or whole.endswith("000") or re.match(_COUNTED, match.string[match.end() :][:3])
    )
    if len(whole) > 1 and whole.isdigit():
        too_long = len(whole) > (_MAX_CARDINAL_DIGITS if is_amount else 6)
        if too_long or whole[0] == "0":
            return _code(whole) + (point + decimals).translate(_SPELL)
    return number(match[0])
