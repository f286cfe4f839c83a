"""Amounts of money, and prices over time: `$2.50 per GPU-hour`, `20,000 EUR/month`, `300,000 USD over 4 years`."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import AfterValidator

from .fields import Text
from .text import plain, quoted
from .units import NUMBER, POWER, Dimension, parse_quantity, refuse_a_point_for_thousands, show_number

HOURS_A_MONTH = 730  # a twelfth of 365 days
_HOURS = {
    spelling: hours
    for spellings, hours in (
        ("h hr hrs hour hours", 1),
        ("d day days", 24),
        ("week weeks", 168),
        ("mo month months", HOURS_A_MONTH),
        ("y yr yrs year years", 12 * HOURS_A_MONTH),
    )
    for spelling in spellings.split()
}
_THINGS = {"gpu": "GPU", "card": "GPU", "server": "server", "host": "server", "node": "server"}
_SIGNS = {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR"}
_CURRENCY = r"[$€£₹]|(?:(?!PER|DAY|GPU)[A-Z]{3}|(?i:usd|eur|gbp|chf|cny|jpy))(?![A-Za-z])"
_NUMBER = r"\d[\d.,]*(?: \d{3}(?!\d)[\d.,]*)*"
_AMOUNT = re.compile(rf"({_CURRENCY})? ?({_NUMBER})([kK](?![A-Za-z]))? ?({_CURRENCY})? ?(.*)", re.ASCII)
LONGEST = 80


@functools.cache
def money(currency: str) -> Dimension:
    """No exchange rate is assumed, so each currency is a dimension of its own."""
    spellings = [currency, *(sign for sign, code in _SIGNS.items() if code == currency)]
    return Dimension(
        f"an amount in {currency}", currency, f"2.50 {currency}", dict.fromkeys(spellings, Decimal(1)), (currency,)
    )


@dataclass(frozen=True)
class Amount:
    amount: float
    currency: str


@dataclass(frozen=True)
class Price:
    hourly: float
    currency: str
    each: str = ""  # "GPU" or "server", where it is the price of one

    @property
    def monthly(self) -> float:
        return self.hourly * HOURS_A_MONTH


def show_money(amount: float, currency: str) -> str:
    if amount == float("inf"):
        return "unbounded"
    return f"{show_number(amount) if 0 < abs(amount) < 1 else f'{amount:,.2f}'} {currency}"


def currency_in(text: str) -> str | None:
    """The currency of a limit such as `at most 2.50 USD`."""
    found = re.search(f"(?<![A-Za-z])(?:{_CURRENCY})", text)
    return _SIGNS.get(found[0], found[0].upper()) if found else None


def parse_amount(text: str) -> Amount:
    """The price of a million tokens, with or without the words "per million tokens"."""
    amount, rest = _split(text, "2.50 USD")
    if rest and not re.fullmatch(r"(/|per |a ) ?(million|1?m) ?(output )?(tokens|tok)?", rest):
        raise ValueError(f"{quoted(text)} is not the price of a million tokens; write it like '2.50 USD'")
    return amount


def parse_price(text: str) -> Price:
    """A price over time, as an hourly one. A bare `0` is accepted, and has no currency."""
    if plain(text) == "0":
        return Price(0.0, "")
    if energy := re.fullmatch(r"(.+?) (?:at|x|@) (.+)", plain(text), re.IGNORECASE) if len(text) <= LONGEST else None:
        tariff, rest = _split(energy[2], "10 kW at 0.12 USD/kWh")
        if not re.fullmatch(r"(/|per |a ) ?kwh", rest):
            raise ValueError(f"{quoted(text)} is not a price of power; write it like '10 kW at 0.12 USD/kWh'")
        return Price(float(parse_quantity(energy[1], POWER).amount) / 1000 * tariff.amount, tariff.currency)
    amount, rest = _split(text, "20,000 USD/month")
    words = [
        word
        for word in re.split(r"[ /]|(?<=[a-z])-", rest)
        if word not in ("", "per", "a", "an", "each", "over", "for")
    ]
    things = [_THINGS[word] for word in words if word in _THINGS]
    *count, unit = [word for word in words if word not in _THINGS] or [""]
    periods = float(parse_quantity(count[0], NUMBER).amount) if len(count) == 1 and count[0][0].isdigit() else None
    if unit not in _HOURS or len(things) > 1 or (count and not periods):
        raise ValueError(
            f"{quoted(text)} does not say clearly for how long; write it like '20,000 USD/month', "
            "'2.50 USD per GPU-hour' or '300,000 USD over 4 years'"
        )
    if "each" in re.split("[ /]", rest) and not things and not re.search(rf"each {unit}$", rest):
        raise ValueError(f"{quoted(text)} does not say of what; write 'per GPU' or 'per server' in place of 'each'")
    if (periods or 1) * _HOURS[unit] >= _HOURS["week"] and (number := re.search(_NUMBER + "[kK]?", plain(text))):
        refuse_a_point_for_thousands(number[0])
    return Price(amount.amount / ((periods or 1) * _HOURS[unit]), amount.currency, "".join(things))


def _split(text: str, example: str) -> tuple[Amount, str]:
    match = _AMOUNT.fullmatch(plain(text)) if len(text) <= LONGEST else None
    named = {_SIGNS.get(each, each.upper()) for each in (match[1], match[4]) if each} if match else set()
    if not match or len(named) != 1:
        raise ValueError(f"{quoted(text)} is not an amount in one currency; write it like '{example}'")
    amount = parse_quantity(match[2], NUMBER).amount * (1000 if match[3] else 1)
    return Amount(float(amount), named.pop()), match[5].lower()


def _read_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return plain(text)

    return AfterValidator(check)


# These stay text, so that the annex shows them as they were written.
PriceText = Annotated[Text, _read_by(parse_price)]
AmountText = Annotated[Text, _read_by(parse_amount)]
