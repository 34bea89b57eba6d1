"""Encodings, hashes, check digits and the notations of the web."""

import base64
import csv
import hashlib
import html
import io
import ipaddress
import json
import re
import string
import unicodedata
import urllib.parse
import uuid
from typing import Literal


def _compact(code: str) -> str:
    return re.sub(r"[\s-]", "", code).upper()


def base64_encode(text: str) -> str:
    """Encode a text as Base64."""
    return base64.b64encode(text.encode()).decode()


def base64_decode(encoded: str) -> str:
    """Decode Base64 to text."""
    bare = "".join(encoded.split()).rstrip("=")
    return base64.b64decode(bare + "=" * (-len(bare) % 4), b"-_", validate=True).decode()


def hex_encode(text: str) -> str:
    """Encode a text as hexadecimal bytes."""
    return text.encode().hex()


def hex_decode(encoded: str) -> str:
    """Decode hexadecimal bytes to text."""
    return bytes.fromhex(encoded).decode()


def url_encode(text: str) -> str:
    """Percent-encode a text for a URL."""
    return urllib.parse.quote(text, safe="")


def url_decode(encoded: str) -> str:
    """Decode a percent-encoded text."""
    return urllib.parse.unquote(encoded)


def html_escape(text: str) -> str:
    """Escape a text for HTML."""
    return html.escape(text)


def html_unescape(text: str) -> str:
    """Turn HTML entities into characters."""
    return html.unescape(text)


def hash_text(text: str, algorithm: Literal["sha256", "sha512", "sha1", "md5"] = "sha256") -> str:
    """The hash of a text."""
    return hashlib.new(algorithm, text.encode(), usedforsecurity=False).hexdigest()


def caesar_cipher(text: str, shift: int) -> str:
    """Shift letters along the alphabet. 13 is ROT13."""
    letters = string.ascii_lowercase
    shifted = letters[shift % 26 :] + letters[: shift % 26]
    return text.translate(str.maketrans(letters + letters.upper(), shifted + shifted.upper()))


def new_uuid() -> str:
    """Generate a random UUID."""
    return str(uuid.uuid4())


def character_name(character: str) -> str:
    """The Unicode code point and name of a character."""
    if len(character) != 1:
        raise ValueError("give exactly one character")
    return f"U+{ord(character):04X} {unicodedata.name(character, '(no name)')}"


def check_luhn(number: str) -> bool:
    """Whether a card or IMEI number has a valid check digit."""
    code = _compact(number)
    if not re.fullmatch(r"[0-9]{2,}", code):
        return False
    terms = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(code)))
    return sum(term // 10 + term % 10 for term in terms) % 10 == 0


def check_isbn(isbn: str) -> bool:
    """Whether a book's ISBN is valid."""
    code = _compact(isbn)
    if re.fullmatch(r"[0-9]{9}[0-9X]", code):
        return sum(i * "0123456789X".index(digit) for i, digit in enumerate(code, 1)) % 11 == 0
    if re.fullmatch(r"97[89][0-9]{10}", code):
        return sum(int(digit) * (3 if i % 2 else 1) for i, digit in enumerate(code)) % 10 == 0
    return False


def check_iban(iban: str) -> bool:
    """Whether a bank IBAN has valid check digits."""
    code = _compact(iban)
    if not re.fullmatch(r"[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}", code):
        return False
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


def hex_to_rgb(color: str) -> list[int]:
    """The red, green and blue of a hex color."""
    digits = color.strip().removeprefix("#")
    if not re.fullmatch(r"([0-9a-fA-F]{3}){1,2}", digits):
        raise ValueError("color must look like #ff8800 or #f80")
    return list(bytes.fromhex(digits if len(digits) == 6 else "".join(d * 2 for d in digits)))


def rgb_to_hex(red: int, green: int, blue: int) -> str:
    """The hex code of an RGB color (0-255)."""
    if not all(0 <= channel <= 255 for channel in (red, green, blue)):
        raise ValueError("red, green and blue must be between 0 and 255")
    return f"#{red:02x}{green:02x}{blue:02x}"


def parse_url(url: str) -> dict[str, object]:
    """Split a URL into its parts."""
    parts = urllib.parse.urlsplit(url.strip())
    query = urllib.parse.parse_qs(parts.query, keep_blank_values=True)
    where = {"scheme": parts.scheme, "host": parts.hostname, "port": parts.port}
    return {**where, "path": parts.path, "query": query, "fragment": parts.fragment}


def subnet_range(cidr: str) -> dict[str, object]:
    """The address range of an IP subnet, such as 10.0.0.0/24."""
    network = ipaddress.ip_network(cidr.strip(), strict=False)
    return {"first": str(network[0]), "last": str(network[-1]), "addresses": network.num_addresses}


def ip_in_subnet(ip: str, cidr: str) -> bool:
    """Whether an IP address is in a subnet."""
    return ipaddress.ip_address(ip.strip()) in ipaddress.ip_network(cidr.strip(), strict=False)


def check_json(text: str) -> str:
    """Check that a text is valid JSON."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON value")

    try:
        json.loads(text, parse_constant=refuse)
    except ValueError as error:
        return f"invalid: {error}"
    except RecursionError:
        raise ValueError("the text is nested too deeply to check") from None
    return "valid"


def csv_to_json(text: str, delimiter: Literal[",", ";", "\t"] = ",") -> list[dict[str, str]]:
    """Turn CSV with a header row into records."""
    if len(text) > 10_000:  # Every record repeats the header.
        raise ValueError("text must be at most 10000 characters")
    lines = io.StringIO(text.removeprefix("\ufeff"), newline="")
    header, *rows = [row for row in csv.reader(lines, delimiter=delimiter) if row] or [[]]
    if len(set(header)) != len(header) or any(len(row) != len(header) for row in rows):
        raise ValueError("headers must differ, and each row needs one value for each header")
    return [dict(zip(header, row, strict=True)) for row in rows]
