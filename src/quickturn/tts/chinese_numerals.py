"""Dates, times, money, measures and codes in Chinese characters, as they are read aloud.

Rules run in order, most specific first, and the last leaves no digit behind.
"""

import re
import unicodedata

from quickturn.tts.rules import Match, RewriteRules, after, any_of, before, followed_by, preceded_by
from quickturn.tts.units import UNITS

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
_UNITS = {symbol: unit.chinese for symbol, unit in UNITS.items() if unit.chinese} | {"s": "秒"}
_COMPARISONS = {
    "≥": "大于等于", ">=": "大于等于", "≤": "小于等于", "<=": "小于等于", ">": "大于", "<": "小于",
    "≈": "约等于", "≠": "不等于", "±": "正负", "=": "等于",
}  # fmt: skip
_SIGNS = {"+": "加", "÷": "除以", "=": "等于", **dict.fromkeys("×x*", "乘")}

# A number starts and ends only outside a longer one.
_START = r"(?<![\d.])(?<!\d[:/])(?!(?<=\d,)\d{3}(?![-\d]))"
_END = r"(?!\d|[.:/]\d|,\d{3}(?![-\d]))"
_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,4}(?!\d)|\d{1,16})(?:\.\d{1,16})?(?!\d)"
_TO = r" ?(?:[-–—]{1,2}|[~～]) ?"
_YEAR = r"(?:1[5-9]|20)\d\d"
# Before these, 2 is 两.
_COUNTED = (
    "[个個位名人只隻件条條张張本次遍天周週岁歲年点點块塊元毛角瓶杯箱包盒份双雙台辆輛套间間种種款笔筆"
    "家项項倍斤克米升秒瓦万萬亿億千百座场場部片颗顆粒把支根篇首艘架所头頭匹枚顿頓趟晚夜碗袋罐桶"
    "吨噸磅寸亩畝门門节節道句页頁封幅栋棟户戶站轮輪批室厅廳](?![级級])"
    "|小[时時]|分[钟鐘]|公[里斤]|[厘毫]米|星期|[美欧歐港日]元|英[里寸尺镑鎊]|平[方米]|毫[升克]"
)
# After these, digits are a code and not an amount.
_LABEL = (
    "(?:[单單账帳賬卡尾编編型序][号號]|[号號验驗证證密代编編][码碼]|[电電][话話]|手[机機]号?|[热熱][线線]"
    "|分[机機]|[邮郵][编編]|QQ号?|[后後末][四六]位|[工学學票证證][号號]|房[间間]号?|[拨撥]打|#)"
)
_DIALLED = re.compile("[电電][话話]|[机機]|[线線]|打")
_WIDE = re.compile("[％＋＝／＜＞¼-¾⅐-⅞]|(?<=[0-9])[．：－](?=[0-9])")

_SPAN_OF_DAYS = re.compile(rf"(?<=[周週期][一二三四五六日天]){_TO}(?=[周週星一二三四五六日])")
_ROMAN_ONE = re.compile("(?<![A-Za-z])I(?= ?[型期级級类類])")
_SCORE_CUE = re.compile(
    "比分|[战戰获獲取险險完大][胜勝]|[击擊][败敗]|[领領]先|落[后後]|[战戰打]平|不[敌敵]"
    "|[负負输輸赢贏]|成[绩績]"
)
_ADDRESS_CUE = re.compile("[路街道巷弄里村区區楼樓层層栋棟座院]")

_rules = RewriteRules()
_rule = _rules.rule
_rewrite = _rules.rewrite


def read(text: str) -> str:
    """Return the text with every number written in the characters that are said for it."""
    text = _WIDE.sub(lambda wide: unicodedata.normalize("NFKC", wide[0]).replace("⁄", "/"), text)
    text = _SPAN_OF_DAYS.sub("到", text)
    text = _ROMAN_ONE.sub("1", text)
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
    digits = re.sub(r"^(0[12]\d|0\d{3}|[48]00)(?=\d{7,8}$)", r"\1 ", digits)  # an area code
    parts = []
    for group in re.findall(r"\d+", digits):
        parts += [group] if len(group) < 7 else re.findall(".{3}(?=.{4}$)(?<=^...)|.{1,4}", group)
    words = "、".join(parts).translate(_SPELL)
    return words.replace("一", "幺") if dialled else words


@_rule(rf"{_START}({_YEAR})([-/.])(1[0-2]|0?[1-9])\2(3[01]|[12]\d|0?[1-9]){_END}T?")
def _date(match: Match) -> str:
    return f"{match[1].translate(_SPELL)}年{number(match[3])}月{number(match[4])}日"


@_rule(
    rf"{_START}(?:({_YEAR})(?:{_TO}|[至到]))?({_YEAR}) ?(?=[财財学學]?年|[赛賽]季|[款届屆级級版])"
)
def _years(match: Match) -> str:
    return "到".join(year.translate(_SPELL) for year in match.groups() if year)


@_rule(rf"{_START}({_YEAR})[-/](1[0-2]|0[1-9]){_END}(?![-年])")
def _year_and_month(match: Match) -> str:
    return f"{match[1].translate(_SPELL)}年{number(match[2])}月"


@_rule(rf"{_START}(1[0-2]|0?[1-9])/(3[01]|[12]\d|0?[1-9]){_END}([日号號])?")
def _month_and_day(match: Match) -> str:
    """Read 3/4 as a date where its context says so. Otherwise it is left to be a fraction."""
    leading = (
        "(?:日期|截止|截至|[定将將][于於]|有效期至?|生日|[周週期][一二三四五六日]|日到)"
        "[是为為到:： ]{0,2}"
    )
    following = r" ?(?:[之以]?前|到期|截止|[上下中]午|晚上|[(（]?[周週]|星期|\d\d?:)"
    is_padded = "0" in (match[1][0], match[2][0])
    is_date = match[3] or is_padded or preceded_by(leading, match) or followed_by(following, match)
    return f"{number(match[1])}月{number(match[2])}{match[3] or '日'}" if is_date else match[0]


# The generation of 90后, and the year 08年.
_rewrite(
    r"(?<![\d.])(?:(?:[05-9]0|[089]5)(?=[后後](?![面，。]))|0\d(?=年))",
    lambda digits: digits[0].translate(_SPELL),
)

# 03月 is 3月, and a dash between two times is "to".
_rewrite(rf"{_START}0(\d)(?=[月日号號点點时時])", r"\1")
_rewrite(rf"(?<=\d:\d\d){_TO}(?=\d\d?:\d\d|[次凌上下中晚])", "到")


@_rule(r"(?<![\d:])(\d\d?)(:\d\d)? ?([AaPp])[Mm](?![A-Za-z])")
def _half_day(match: Match) -> str:
    return f"{'上午' if match[3] in 'Aa' else '下午'}{match[1]}{match[2] or '点'}"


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
    | (?: 0\d{{2,3}}- | [(（]0\d{{2,3}}[)）][ ]? ) \d{{4}} [ ]? \d{{3,4}} (?:-\d{{1,5}})?
    | [48]00 [ -]? \d{{3,4}} [ -] \d{{3,4}} | 0\d{{9,11}} | [48]00\d{{7}} | \d{{8}} - \d{{3,4}}
    ) {_END}"""
)
def _telephone(match: Match) -> str:
    plus = "加" if match[0].startswith("+") else ""
    return plus + _code(match[0], dialled=True)


@_rule(
    rf"({_LABEL}(?:[是为為:： ]|改[为為成]){{0,3}})"
    rf"(\d{{3,}}+(?:[ -]\d{{3,}}+)*+)(?![.,]\d|{_COUNTED})"
)
def _labelled_code(match: Match) -> str:
    return match[1] + _code(match[2], dialled=bool(_DIALLED.search(match[1])))


@_rule(rf"{_START}(?:\d{{2,6}}(?:-\d{{2,6}}){{2,7}}|\d{{4}}(?: \d{{3,4}}){{2,4}}){_END}")
def _grouped_code(match: Match) -> str:
    return _code(match[0])


@_rule(rf"{_START}(?<![-A-Za-z])(\d{{1,4}}) ?[-–] ?(\d{{1,4}}){_END}(?![-–]|[\d. ]{{0,20}}=)")
def _score_or_address(match: Match) -> str:
    """Read 3-1 as a score, and 116-2号 as a house number. A range is left to a later rule."""
    descends = int(match[1]) >= int(match[2])
    is_numbered = followed_by("[号號室]", match)
    if descends and (is_numbered or _ADDRESS_CUE.search(before(match)[-2:])):
        return f"{match[1]}杠{match[2]}"
    has_unit = followed_by(rf" ?(?:{_COUNTED}|[分%号號日月])", match)
    # No range descends, except one such as 1998-99.
    is_result = descends and len(match[1]) < 4
    is_score = not has_unit and (
        is_result or _SCORE_CUE.search(before(match)[-8:] + after(match)[:8])
    )
    return f"{match[1]}比{match[2]}" if is_score else match[0]


@_rule(r"(?<![\d-])\d{1,2}-\d{1,2}-\d{3,4}(?![\d-])")
def _building_and_flat(match: Match) -> str:
    *building, flat = match[0].split("-")
    return "杠".join([*map(number, building), _code(flat)])


# A dash between two amounts is "to", whatever their unit.
_ANY_UNIT = r"[^\x00-\x7f，。；：、]{1,3}|[A-Za-z]{1,3}"
_rewrite(rf"(\d ?({_ANY_UNIT})){_TO}(?=[\d.]{{1,12}} ?\2)", r"\1到")
_rewrite(r"(?<=\d) ?--(?=\d)", "-")

# Signs, which a voice would skip.
_rewrite(r"([$€£¥￥])[-−](?=\d)", r"-\1")
_rewrite(rf" ?({any_of(_COMPARISONS)}) ?(?=[-−$€£¥￥]?\d)", lambda sign: _COMPARISONS[sign[1]])
_rewrite(r"(?<=\d) ?& ?(?=\d)", lambda sign: "比" if _SCORE_CUE.search(after(sign)[:8]) else "和")
_rewrite(r"(?<![A-Za-z])No\. ?(?=\d)", "第")
_rewrite(r"(?<=\d)[wW](?=\+|粉|人|元|播放|点赞)", "万")
_rewrite(r"(?<=[0万萬亿億])\+(?! ?[\d(（])", "多")
_rewrite(r"(?<=\d)\+(?! ?[\d(（])", "加")
_rewrite(rf"{_START}(\d\.\d)/(5|10)(?![\d.])分?", r"\1分，满分\2分")
_rewrite(r"(?<=\d)/(?=\d{2,3} ?(?:mmHg|毫米汞柱))", "、")

# Flats, roads, buses and the like, whose numbers are names.
_NAMED_BY_NUMBER = "[国國省县縣]道|[艺藝][术術]区|路[公车車]|次列|高校|工程|[报報]警|急救|大促"
_rewrite(rf"(?<=[{_DIGITS}幺][转轉])\d{{3,5}}", lambda m: _code(m[0], dialled=True))
_rewrite(r"(?<=\d)#", "号")
_rewrite(r"(?<=[单單]元)\d{3,4}(?![\d.])", lambda m: _code(m[0]))
_rewrite(rf"(?<![\d.])[1-9]\d\d(?= ?(?:{_NAMED_BY_NUMBER}))", lambda m: _code(m[0]))

# Versions, temperatures below zero, negative numbers, arithmetic, fractions and scores.
_rewrite(rf"{_START}\d{{1,4}}(?:\.\d{{1,4}}){{2,5}}(?!\d)", lambda m: m[0].translate(_SPELL))
_rewrite(r"(?<![\dA-Za-z%％年月日号號点點元度])[-−](?=\d[-\d.~～到至]{0,12} ?[°℃度])", "零下")
_rewrite(r"(?<![\dA-Za-z%％年月日号號点點元度℃ ])[-−](?=[$€£¥￥]?\d)|(?<=[^\d] )[-−](?=\d)", "负")
_rewrite(r"(?<=\d) ?[-−](?=[\d. ]{1,20}(?:=|等于)) ?", "减")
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
_rewrite(r"(?<=[元块塊里米克斤次升人转轉度])/(?=[\u4e00-\u9fff])", "每")
_rewrite(rf"(?<=[元块塊])/({_UNIT})(?![A-Za-z])", lambda m: f"每{_UNITS[m[1]]}")
_rewrite(r"(?<=[A-Za-z])-?(\d{3,}+)(?!\.\d)|(?<=[A-Za-z])-(?=\d)", lambda m: _code(m[1] or ""))
_rewrite(r"(?<=[A-Za-z]\d)-(?=\d)", "杠")
_rewrite(rf"(?<=[\d年月日号號点點分元度]){_TO}(?=[\d零负])", "到")
_rewrite(
    r"(?<![\d.])(?<!\d,)\d{3,4}(?= ?(?:室|房|号房|號房)|[A-F](?![A-Za-z]))", lambda m: _code(m[0])
)
_rewrite(rf"(?<![\d.第A-Za-z])(?<!第 )(?<!\d,)2(?= ?(?:[到至或] ?\d ?)?(?:{_COUNTED}))", "两")


def _is_year(match: Match) -> bool:
    """Whether a number without 年 is a year all the same, as in 2018世界杯."""
    is_price = preceded_by("[价價费費要需花共计計约約][格是为為了:： ]{0,2}", match)
    names_something = followed_by(" ?(?![多余餘分字步号號左以的])[\u4e00-\u9fff]", match)
    return bool(re.fullmatch(r"19[5-9]\d|20[0-3]\d", match[0]) and names_something and not is_price)


@_rule(r"\d{1,3}(?:,\d{3}){1,4}(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?")
def _bare_number(match: Match) -> str:
    whole, point, decimals = match[0].partition(".")
    is_amount = point or whole.endswith("000") or followed_by(rf" ?(?:{_COUNTED})", match)
    if not is_amount and _is_year(match):
        return whole.translate(_SPELL)
    if len(whole) > 1 and whole.isdigit():
        too_long = len(whole) > (_MAX_CARDINAL_DIGITS if is_amount else 6)
        if too_long or whole[0] == "0":
            return _code(whole) + (point + decimals).translate(_SPELL)
    return number(match[0])
