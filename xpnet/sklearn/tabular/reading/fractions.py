"""Fractions such as those of 12 1/4 and 12¼."""

import math
import re
import unicodedata

DENOMINATORS = frozenset({2, 3, 4, 8, 16, 32, 64})
"""Those of rulers, recipes and prices. With others, 3/5 is more often a date or a rating."""

_SIGN = re.compile(r"[¼½¾⅓⅔⅛⅜⅝⅞]")
_FRACTION = re.compile(r"(?:(?<=\d)(?P<gap>\s+|-)|(?<![\w/.,]))([1-9]\d?)/([1-9]\d?)(?![\d/])")


def with_decimals(text: str, mark: str) -> str:
    """The text with decimals after `mark` for each fraction that is proper and in lowest terms."""

    def decimals(found: re.Match[str]) -> str:
        top, bottom = int(found[2]), int(found[3])
        if bottom not in DENOMINATORS or top >= bottom or math.gcd(top, bottom) > 1:
            return found[0]
        digits = str(top / bottom).replace(".", mark)
        return digits.removeprefix("0") if found["gap"] else digits

    return _FRACTION.sub(decimals, _spelt_out(text))


def is_mixed_number(text: str) -> bool:
    """Whether a fraction follows a whole number. By itself, 1/4 may as well be a date."""
    found = _FRACTION.search(_spelt_out(text))
    return bool(found and found["gap"]) and with_decimals(text, ".") != text


def _spelt_out(text: str) -> str:
    """With " 1/4" for the one character ¼."""

    def parts(found: re.Match[str]) -> str:
        return " " + unicodedata.normalize("NFKD", found[0]).replace("\N{FRACTION SLASH}", "/")

    return _SIGN.sub(parts, text).strip()
