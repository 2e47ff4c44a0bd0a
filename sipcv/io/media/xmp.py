"""Parsing of XMP metadata packets."""

from collections.abc import Collection
from contextlib import suppress
from xml.parsers import expat

from sipcv.io.files.text import escape_unprintable


def parse_xmp_properties(packet: bytes | str, prefixes: Collection[str]) -> dict[str, str]:
    """Return the first value of each property with one of the namespace ``prefixes``, by lower-case local name.

    A property may be an attribute or an element. Truncated packets and undeclared prefixes are common, so namespaces
    are not resolved, and the properties before a syntax error are returned. Parsing stops at a document type
    declaration, so a packet cannot define entities or refer to external ones.
    """
    text = packet.decode(errors="replace") if isinstance(packet, bytes) else packet
    if "<" not in text:
        return {}
    properties: dict[str, str] = {}
    current_element = ""

    def add_property(qualified_name: str, value: str) -> None:
        prefix, _, name = qualified_name.lower().partition(":")
        if prefix in prefixes and value.strip():
            properties.setdefault(name, value.strip())

    def start_element(name: str, attributes: dict[str, str]) -> None:
        nonlocal current_element
        current_element = name
        for attribute, value in attributes.items():
            add_property(attribute, value)

    def reject_doctype(*_: object) -> None:
        raise expat.ExpatError("an XMP packet must not have a document type declaration")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = reject_doctype
    parser.StartElementHandler = start_element
    parser.CharacterDataHandler = lambda value: add_property(current_element, value)
    parser.EndElementHandler = lambda _: start_element("", {})
    with suppress(expat.ExpatError):
        # Cameras pad values with control characters, which XML does not allow.
        parser.Parse(escape_unprintable(text[text.index("<") :], keep="\t\r\n"), True)
    return properties
