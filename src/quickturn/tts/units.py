"""The symbols of units, and their names in English and Chinese.

A symbol that is as often something else, such as "in", "A" or "K", is left to rules that look at
its context.
"""

from typing import NamedTuple


class Unit(NamedTuple):
    """What is said for a unit. Without a Chinese name, Chinese speakers say the symbol."""

    singular: str
    plural: str
    chinese: str


_PREFIXES = {
    "n": ("nano", "纳"), "μ": ("micro", "微"), "m": ("milli", "毫"), "c": ("centi", "厘"),
    "d": ("deci", "分"), "h": ("hecto", "百"), "k": ("kilo", "千"), "K": ("kilo", "千"),
    "M": ("mega", "兆"), "G": ("giga", "吉"), "T": ("tera", "太"), "P": ("peta", "拍"),
}  # fmt: skip
# A symbol, its names, and the prefixes that it takes. With "_" it also stands alone.
_METRIC = """
m, meter, 米, _nμmcdkK | g, gram, 克, _nμmkK | L, liter, 升, _μmcd | l, liter, 升, μmcd
s, second, 秒, nμm | W, watt, 瓦, _mkKMGT | Wh, watt hour, 瓦时, _kKMGT | V, volt, 伏, _mk
A, amp, 安, μm | Ah, amp hour, 安时, _m | Ω, ohm, 欧, _kM | F, farad, 法, nμ | J, joule, 焦, kMG
Hz, hertz, 赫兹, _kKMGT | Pa, pascal, 帕, _hkMG | N, newton, 牛, k | bar, bar, 巴, _m
mol, mole, 摩尔, _nμm | Sv, sievert, 希, μm | cal, calorie, 卡, _k | B, byte, , kKMGTP
b, bit, , MG | bit, bit, , kMG | bps, bit per second, , kKMG
"""
# Symbols, and their names. English speakers spell those of the last row.
_OTHERS = """
mi, mile, 英里 | yd yds, yard, 码 | ft, foot, 英尺 | nmi, nautical mile, 海里 | ha, hectare, 公顷
lb lbs, pound, 磅 | oz, ounce, 盎司 | fl_oz, fluid ounce, 液盎司 | gal, gallon, 加仑
qt qts, quart, 夸脱 | tsp tsps, teaspoon, 茶匙 | tbsp Tbsp tbsps, tablespoon, 汤匙
mcg ug, microgram, 微克 | kg kgs Kg KG, kilogram, 公斤 | km kms Km KM, kilometer, 公里
sec secs, second, 秒 | min mins, minute, 分钟 | h hr hrs, hour, 小时 | wk wks, week, 周
mo mos mth mths, month, 个月 | yr yrs, year, 年 | mph MPH, mile per hour, 英里每小时
kph kmh KPH, kilometer per hour, 公里每小时 | kn kts, knot, 节 | mpg MPG, mile per gallon,
fps, frame per second, 帧每秒 | bpm BPM, beat per minute, 次每分钟 | wpm, word per minute,
ppm, part per million, | ppb, part per billion, | mmHg, millimeter of mercury, 毫米汞柱
inHg, inch of mercury, | atm, atmosphere, 个大气压 | hp HP, horsepower, 马力 | dB, decibel, 分贝
Nm N·m, newton meter, 牛米 | lb-ft, pound foot, | ft-lb ft-lbs, foot pound, | lm, lumen, 流明
lx, lux, 勒克斯 | px, pixel, 像素 | MP, megapixel, | pts, point, 分 | pcs, piece, 件
doz, dozen, 打 | bbl, barrel, 桶 | kwh, kilowatt hour, 千瓦时 | ghz Ghz, gigahertz, 吉赫兹
mb, megabyte, | gb, gigabyte, | tb, terabyte, | mbps, megabit per second,
sqm, square meter, 平方米 | sqft, square foot, 平方英尺 | ° deg, degree, 度
°C ℃ °_C, degree Celsius, 摄氏度 | °F ℉ °_F, degree Fahrenheit, 华氏度
bhp, brake horsepower, 马力
psi PSI, P-S-I, | rpm RPM, R-P-M, 转每分钟 | IU, I-U, 国际单位 | cc, C-C, 毫升
"""
_IRREGULAR_PLURALS = {"foot": "feet", "inch": "inches", "dozen": "dozen"}
_LENGTHS = ("mm", "cm", "m", "km", "in", "ft", "yd", "mi")


def plural(name: str) -> str:
    """Return the plural of a unit's or a currency's English name."""
    words = name.split(" ")
    qualifiers = [n for n, word in enumerate(words) if n and word in ("per", "of")]
    head = 0 if words[0] == "degree" else min(qualifiers, default=len(words)) - 1
    if not words[head].endswith(("hertz", "power", "lux")) and not words[head].isupper():
        words[head] = _IRREGULAR_PLURALS.get(words[head], f"{words[head]}s")
    return " ".join(words)


def _unit(english: str, chinese: str) -> Unit:
    return Unit(english, plural(english), chinese)


def _rows(table: str) -> list[list[str]]:
    rows = table.strip().replace("\n", "|").split("|")
    return [[cell.strip() for cell in row.split(",")] for row in rows]


def _all_units() -> dict[str, Unit]:
    units = {}
    for symbol, english, chinese, prefixes in _rows(_METRIC):
        for prefix in prefixes:
            in_english, in_chinese = _PREFIXES.get(prefix, ("", ""))
            unit = _unit(in_english + english, chinese and in_chinese + chinese)
            units[prefix.strip("_") + symbol] = unit
    for symbols, english, chinese in _rows(_OTHERS):
        for symbol in symbols.split():
            units[symbol.replace("_", " ")] = _unit(english, chinese)
    for symbol in _LENGTHS:
        length = units.get(symbol, INCH)
        square = _unit(f"square {length.singular}", f"平方{length.chinese}")
        cube = _unit(f"cubic {length.singular}", f"立方{length.chinese}")
        units |= dict.fromkeys((f"{symbol}²", f"{symbol}2", f"sq {symbol}"), square)
        units |= dict.fromkeys((f"{symbol}³", f"{symbol}3", f"cu {symbol}"), cube)
    return units


INCH = _unit("inch", "英寸")
UNITS = _all_units()
_NAMES = {name for unit in (INCH, *UNITS.values()) for name in (unit.singular, unit.plural)}
_NAMES |= {name + ending for name in ("cup", "pint", "acre") for ending in ("", "s")}


def is_unit(word: str) -> bool:
    """Whether a word is a unit's symbol or its English name."""
    return word in UNITS or word in _NAMES
