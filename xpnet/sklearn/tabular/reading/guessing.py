"""Whether a column of text or objects holds amounts, dates or categories."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from . import amounts
from .calendars import date_reading
from .fractions import is_mixed_number, with_decimals
from .parsing import Reading, is_amount, is_date
from .values import LONGEST, Unreadable, as_text, is_absent, sample

STRAY_SHARE = 0.1
"""The share of a column's distinct values that may be unread, if the rest are numbers or dates."""
FEW_LEVELS, ROWS_A_LEVEL = 32, 5
"""A column with so few distinct values, or with so many rows of each, serves as a category."""
MOST_UNITS = 6
"""With more different endings than this, values are names such as "12 High Street"."""

CATEGORY = Reading("category")

_PADDED = re.compile(r"0\d+")
_WORD = re.compile(r"(?![-+]?inf(?:inity)?$|true$|false$)\D+", re.IGNORECASE)
_VERSION = re.compile(r"\d+\.(?:0|[1-9]\d*)")
_CENTS = re.compile(r"^[\d\s]+[.,]\d+$|[.,]\d{3}([.,]\d\d)?$")
_RANGE = re.compile(r"\s*(?:-|\bto\b)\s*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")


def guess(distinct: Sequence[Any], rows: int) -> Reading:
    """The first reading that leaves the fewest values unread, if those are few enough."""
    present = [value for value in map(as_text, distinct) if not is_absent(value)]
    words = {value for value in present if isinstance(value, str) and _WORD.fullmatch(value)}
    others = [value for value in present if value not in words]
    if not others or _are_codes(present):
        return CATEGORY
    # As a category such a column would be lost, so it is worth reading despite many words.
    too_varied = len(others) > FEW_LEVELS and rows < ROWS_A_LEVEL * len(present)
    allowed = int(STRAY_SHARE * len(present))
    if too_varied and len(words) <= len(others):
        allowed += len(words)
    if len(words) > allowed:
        return CATEGORY

    best = CATEGORY
    for reading in _candidates(others):
        if (strays := _unread(reading, present, allowed)) is not None:
            best = reading._replace(strays=tuple(sorted(set(map(reading.form, strays)))))
            if (allowed := len(strays) - 1) < len(words):
                break
    if best.kind == "number" and rows >= 2 * len(present) and _merges_levels(best, others):
        return CATEGORY
    if best.kind == "category" and too_varied:
        _refuse_mixtures(_texts(sample(others)), len(sample(others)))
    if best.unit == "%" and (sizes := [abs(n) for n in map(best.parse, others) if n]):
        return best._replace(small_percents=sum(size < 1 for size in sizes) / len(sizes))
    return best


def _candidates(values: Sequence[Any]) -> Iterator[Reading]:
    texts = _texts(values)
    found = [amount for amount in map(amounts.split_amount, sample(texts)) if amount]
    reading = _amount_reading(found, _units(sample(texts)))
    if any(map(is_mixed_number, sample(texts))):
        decimal = [with_decimals(text, ".") for text in sample(texts)]
        written = [amount for amount in map(amounts.split_amount, decimal) if amount]
        reading = _amount_reading(written, _units(decimal))._replace(fractions=True)
    if not reading.currency and len(values) > FEW_LEVELS:
        reading = reading._replace(currency=_strange_currency(found))
    if _dots_are_thousands(texts, found):
        are_whole = len(texts) == len(values) and not any("," in text for text in texts)
        yield reading._replace(style=",", thousands=are_whole)
    yield reading._replace(style=".")
    yield reading._replace(style=",")
    if dated := date_reading(values):
        yield dated


def _unread(reading: Reading, values: Sequence[Any], allowed: int) -> list[Any] | None:
    """The values that `reading` cannot read, or None if they are more than `allowed`."""
    strays = []
    for value in values:
        if reading.parse(value) is None:
            strays.append(value)
            if len(strays) > allowed:
                return None
    return strays


def _texts(values: Sequence[Any]) -> list[str]:
    return [value for value in values if isinstance(value, str) and len(value) <= LONGEST]


def _are_codes(values: Sequence[Any]) -> bool:
    """Whether zeros pad them to one width, as with postcodes, or lead more than a few of them."""
    texts = _texts(values)
    padded, few = [text for text in texts if _PADDED.fullmatch(text)], STRAY_SHARE * len(values)
    if not padded or len(padded) > few:
        return bool(padded)
    return sum(len(text) == len(padded[0]) for text in texts) >= len(values) - few


def _units(texts: Sequence[str]) -> Counter[str]:
    """How often each unit is written. "" counts the amounts that have none."""
    units: Counter[str] = Counter()
    for text in texts:
        amount = amounts.split_amount(text)
        if amount and (written := amounts.notation(amount.before, amount.after)):
            units[f"{written.doubtful} {written.unit}".strip()] += 1
        units.update(unit for _, unit in amounts.terms(text))
    return units


def _are_names(units: Counter[str]) -> bool:
    """Whether the endings are those of addresses, or of seats such as 12A and 12C."""
    written = [unit for unit in units if unit]
    common = sum(count for _, count in units.most_common(MOST_UNITS))
    if common < (1 - STRAY_SHARE) * units.total():
        return True
    are_letters = all(len(unit) == 1 and unit.isalpha() for unit in written)
    is_case_of_seats = "".join(written).isupper() or bool({"a", "c"} & set(written))
    return are_letters and is_case_of_seats and max(units.values()) < units.total()


def _amount_reading(found: Sequence[amounts.Amount], units: Counter[str]) -> Reading:
    """The commonest currency and unit. Other units are converted to that one."""
    written = [n for amount in found if (n := amounts.notation(amount.before, amount.after))]
    currencies = Counter(n.currency for n in written if n.currency)
    currency = max(currencies, key=currencies.__getitem__, default="")
    magnitudes = any(n.magnitude != 1 and not n.doubtful for n in written)
    names = [unit for unit, _ in units.most_common() if unit]
    if magnitudes:
        names = [unit for unit in names if unit.split()[0].lower() not in amounts.MAGNITUDES]
    unit = names[0] if names and not _are_names(units) else ""
    # 5% beside 0.05 may be the same amount, and 5 CR beside 5 may be its opposite.
    if unit.lower() in ("%", "‰", "cr", "dr") and units[""] > max(1, STRAY_SHARE * units.total()):
        unit = ""
    return Reading("number", unit=unit, currency=currency, magnitudes=magnitudes)


def _strange_currency(found: Sequence[amounts.Amount]) -> str:
    """A word before decimals, as in "Ksh 12.50". Before whole numbers it is a name: "shop 12"."""
    words = Counter(a.before.strip("+-( ") for a in found if _CENTS.search(a.digits))
    word, count = words.most_common(1)[0] if words else ("", 0)
    return word if 2 * count > len(found) and amounts.notation(word, "") is None else ""


def _dots_are_thousands(texts: Sequence[str], found: Sequence[amounts.Amount]) -> bool:
    """Whether 1.234 is 1234, as it is beside 987. `found` is a sample of the texts' amounts.

    Decimals are written either with all three places, so that 987 would be 987.000, or without
    zeros at the end, so that 1.230 would be 1.23. And they would be about as large as the rest.
    """
    if not all(_THOUSANDS.fullmatch(a.digits) or "." not in a.digits for a in found):
        return False
    if not any("." in amount.digits for amount in found):
        return False
    every = [amount for amount in map(amounts.split_amount, texts) if amount]
    dotted = [a.digits for a in every if _THOUSANDS.fullmatch(a.digits)]
    # 0, -1 and 999 often stand among decimals for "none", and so are no evidence.
    bare = [a.digits for a in every if a.digits.isdecimal() and "-" not in a.before]
    whole = [int(digits) for digits in bare if int(digits) not in (0, 99, 999)]
    if not whole or max(whole) >= 1000:
        return False
    return max(whole) > 2 * max(map(float, dotted)) or any(d.endswith("0") for d in dotted)


def _merges_levels(reading: Reading, values: Sequence[Any]) -> bool:
    """Whether numbers would not tell the versions 3.1 and 3.10 apart, or the bands <50 and >50."""
    texts = _texts(values)
    dotted = [text for text in texts if "." in text]
    are_versions = reading.style == "." and all(map(_VERSION.fullmatch, dotted))
    if are_versions and len(set(map(float, dotted))) < len(set(dotted)):
        return True
    if len(values) > FEW_LEVELS:
        return False
    bounds = defaultdict(set)
    for text in texts:
        amount = amounts.split_amount(text)
        if amount and (written := amounts.notation(amount.before, amount.after)):
            bounds[reading.parse(text)].add(written.bound)
    return any(len(kinds) > 1 for kinds in bounds.values())


def _is_range_of_money(text: str) -> bool:
    ends = list(map(amounts.split_amount, _RANGE.split(amounts.plain_signs(text))))
    written = [n for end in ends if end and (n := amounts.notation(end.before, end.after))]
    return len(ends) == len(written) == 2 and any(n.currency for n in written)


def _refuse_mixtures(texts: Sequence[str], count: int) -> None:
    """Raise if nearly all of `count` values are amounts or dates, which no one reading fits."""
    enough = (1 - STRAY_SHARE) * count
    units = _units(texts)
    if sum(map(is_date, texts)) >= enough:
        what, cure = "dates that are written in several ways", "dates"
    elif sum(map(is_amount, texts)) >= enough and not _are_names(units):
        what, cure = (
            "amounts with several currencies, units or decimal marks",
            "numbers in one unit",
        )
    elif sum(map(_is_range_of_money, texts)) >= enough:
        what, cure = "ranges of amounts", "a column for each end"
    else:
        return
    examples = {re.sub(r"\d+", "0", text): text for text in texts}
    raise Unreadable(
        f"has {what}, such as {list(examples.values())[:4]}. Convert them to {cure}, or give the "
        "column a categorical dtype if they are names."
    )
