"""Random JSON bodies, and a check that the decoder treats one as Python's `json` does."""

import json
import math
import struct
from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np

from fitd.runtime.errors import FitError, MalformedError
from fitd.schema.json.decode import REPEATED, decode
from fitd.schema.requests import BatchRequest, FitRequest
from fitd.schema.validation import validate

SCRAPS = [
    *(bytes([byte]) for byte in b'[]{},:"\\ \t\n-+.0123456789eEnNI\x00\x1f\xc3\xff'),
    *b'null true false NaN -Infinity 1e999 -0 "x": "y": [] :[] {} \\ud800 \\u0031 \xc3\xa9'.split(),
]
ODDITIES = ["null", "true", "false", '"3"', '""', '"\\""', "[]", "[1]", "{}", "1e999", "9" * 1100]


def number(random):
    """A number's text, often one that is hard to round."""
    double = struct.unpack("d", random.randbytes(8))[0]
    double = double if abs(double) < 1e308 else 1.0
    match random.randrange(7):
        case 0:
            return repr(double)
        case 1:
            return str(random.randrange(-(10 ** random.randrange(25)), 10 ** random.randrange(25)))
        case 2:  # Half-way between two doubles, to some number of digits.
            double = random.choice([double, random.uniform(0, 10 ** random.randrange(20))])
            low, high = Decimal(double), Decimal(math.nextafter(double, math.inf))
            return f"{low.fma(Decimal('0.5'), high / 2):.{random.randrange(15, 30)}e}"
        case 3:
            return f"{random.gauss(0, 100):.{random.randrange(30)}f}"
        case 4:
            return f"{random.randrange(2**53, 2**55) / Decimal(random.choice([1, 2, 4])):.2f}"
        case 5:
            power = f"{random.choice('eE')}{random.choice(['', '+', '-'])}{random.randrange(300)}"
            return f"{random.randrange(10 ** random.randrange(9))}{power}"
    return repr(random.gauss(0, 1))


def dates(random):
    """A maker of dates, most of them in one spelling."""
    length = random.choice([10, 13, 16, 19, 19, 23, 26])
    zone = random.choice(["", "", "Z", "z", "+02:00", "-0530", "+01", "\\u002B02:00", "+25:00"])
    separator = random.choice("TT t")

    def date(random):
        moment = datetime(1900, 1, 1) + timedelta(days=random.uniform(0, 80_000))
        return f'"{moment.isoformat(separator, "microseconds")[:length]}{zone * (length > 10)}"'

    return date


def body(random):
    if random.random() < 0.05:
        return b'{"x":[]' + b"".join(random.choices(SCRAPS, k=random.randrange(4))) * 99
    size = random.choice([0, 1, 2, 3, 5, 8] * 20 + [700, 4200])
    rarely = random.choice([0, 0, 0.5 / (size + 1)])

    def listed(items):
        space = random.choice(["", "", " ", "\r\n\t "])
        return f"[{space}{f'{space},{space}'.join(items)}{space}]"

    def cell(maker):
        return random.choice(ODDITIES) if random.random() < rarely else maker(random)

    def column(maker=number):
        return listed(cell(maker) for _ in range(size))

    def x():
        makers = [
            random.choice([number, number, dates(random)]) for _ in range(random.randint(1, 3))
        ]
        match random.randrange(3):
            case 0:
                return column(makers[0])
            case 1:
                rows = (makers[random.random() < rarely :] for _ in range(size))
                return listed(listed(map(cell, row)) for row in rows)
        named = (f'"{random.choice("abcdexyé")}":{column(maker)}' for maker in makers)
        return "{" + ",".join(named) + "}"

    text = f'{{"x": {x()}, "y" :{column()},"include":["fitted"],"weights":{column()}}}'
    if size < 10 and random.random() < 0.2:
        text = f'{{"datasets":[{{"id":"a","x":{x()},"y":{column()}}}],"x":{x()}}}'
    data = bytearray(text.encode())
    for _ in range(random.choice([0, 0, 1, 1, 2, 5])):
        at = random.randrange(len(data))
        data[at : at + random.randrange(3)] = random.choice([b"", random.choice(SCRAPS)])
    return bytes(data)


def _plain(data):
    def refuse(name):
        raise ValueError(name)

    def members(pairs):
        keys = [key for key, _ in pairs]
        json.dumps(pairs, ensure_ascii=False, default=id).encode()
        return {key: REPEATED if keys.count(key) > 1 else value for key, value in pairs}

    try:
        text = data.decode(json.detect_encoding(data))
        return json.loads(text, parse_constant=refuse, object_pairs_hook=members)
    except ValueError:
        raise MalformedError("") from None


def _comparable(data):
    if isinstance(data, FitError):
        return data.detail, data.pointer
    arrays = [array for array in (data.x.values, data.y, data.weights) if array is not None]
    values = [np.nan_to_num(array, nan=math.e, posinf=math.pi).tolist() for array in arrays]
    return data.x.names, data.x.layout, data.x.dates, values


def outcome(read, data):
    try:
        document = read(data)
        if b'"datasets"' in data:
            return [
                _comparable(member) for _, member in validate(BatchRequest, document).to_members()
            ]
        return _comparable(validate(FitRequest, document).to_dataset())
    except MalformedError:
        return "malformed"
    except FitError as error:
        return _comparable(error)


def check(data):
    """Gives what both made of it."""
    ours = outcome(decode, data)
    assert ours == outcome(_plain, data), data[:2000]
    return ours
