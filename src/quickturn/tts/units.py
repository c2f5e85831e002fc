"""English names of currencies and units, singular then plural."""


def _regular(name: str) -> tuple[str, str]:
    head, per, rest = name.partition(" per ")
    return name, f"{head}s{per}{rest}"


def _dollars(country: str) -> tuple[str, ...]:
    return *_regular(f"{country} dollar"), *_CENTS


_CENTS = _regular("cent")
_DOLLARS = (*_regular("dollar"), *_CENTS)
_EUROS = (*_regular("euro"), *_CENTS)
_POUNDS = (*_regular("pound"), "penny", "pence")

# The last two names, where there are four, are those of a hundredth.
CURRENCIES: dict[str, tuple[str, ...]] = {
    "$": _DOLLARS, "USD": _DOLLARS, "€": _EUROS, "EUR": _EUROS, "£": _POUNDS, "GBP": _POUNDS,
    **dict.fromkeys(("¥", "JPY"), ("yen", "yen")),
    **dict.fromkeys(("￥", "CN¥", "CNY", "RMB"), ("yuan", "yuan")),
    **dict.fromkeys(("₹", "INR"), _regular("rupee")),
    "₩": ("won", "won"), "₽": _regular("ruble"), "R$": ("real", "reais"), "¢": _CENTS,
    "US$": _dollars("U-S"), "HK$": _dollars("Hong Kong"),
    **dict.fromkeys(("C$", "CAD"), _dollars("Canadian")),
    **dict.fromkeys(("A$", "AUD"), _dollars("Australian")),
}  # fmt: skip

MAGNITUDES = {
    "k": "thousand", "K": "thousand", "m": "million", "M": "million",
    "B": "billion", "bn": "billion", "T": "trillion",
}  # fmt: skip

# What a price or rate can be "per", besides a unit.
PERIODS = {
    "s": "second", "mo": "month", "yr": "year", "wk": "week",
    **{name: name for name in ("hour", "day", "night", "week", "month", "year", "person", "user")},
}  # fmt: skip

_REGULAR_UNITS = {
    "mm": "millimeter", "cm": "centimeter", "m": "meter", "km": "kilometer", "mi": "mile",
    "yd": "yard", "nm": "nanometer", "m²": "square meter", "km²": "square kilometer",
    "mg": "milligram", "g": "gram", "kg": "kilogram", "lb": "pound", "lbs": "pound",
    "oz": "ounce", "fl oz": "fluid ounce", "ml": "milliliter", "mL": "milliliter", "L": "liter",
    "gal": "gallon", "tsp": "teaspoon", "tbsp": "tablespoon", "m³": "cubic meter",
    "ms": "millisecond", "sec": "second", "secs": "second", "min": "minute", "mins": "minute",
    "h": "hour", "hr": "hour", "hrs": "hour", "mph": "mile per hour",
    "kph": "kilometer per hour", "fps": "frame per second", "kcal": "kilocalorie",
    "KB": "kilobyte", "kB": "kilobyte", "MB": "megabyte", "GB": "gigabyte", "TB": "terabyte",
    "kbps": "kilobit per second", "Mbps": "megabit per second", "Gbps": "gigabit per second",
    "W": "watt", "kW": "kilowatt", "kWh": "kilowatt hour", "V": "volt", "dB": "decibel",
    "mAh": "milliamp hour", "px": "pixel", "°": "degree",
}  # fmt: skip
UNITS: dict[str, tuple[str, ...]] = {
    **{symbol: _regular(name) for symbol, name in _REGULAR_UNITS.items()},
    "ft": ("foot", "feet"), "sq ft": ("square foot", "square feet"),
    **dict.fromkeys(("°C", "℃"), ("degree Celsius", "degrees Celsius")),
    **dict.fromkeys(("°F", "℉"), ("degree Fahrenheit", "degrees Fahrenheit")),
    "Hz": ("hertz",) * 2, "kHz": ("kilohertz",) * 2,
    "MHz": ("megahertz",) * 2, "GHz": ("gigahertz",) * 2,
}  # fmt: skip
