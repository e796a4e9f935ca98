"""JSON and XML files, unpacked and parsed within limits, with errors that name the file and the place."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO
from xml.etree.ElementTree import Element, ParseError, iterparse

import orjson
from defusedxml import DefusedXmlException, ElementTree

from wsi_pipeline.annotations.shapes import Vertices, as_vertices
from wsi_pipeline.core.errors import LabelError
from wsi_pipeline.core.lazy import shapely

MAX_FILE_BYTES = 256 << 20
MAX_NESTING = 64
_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_LIST_OPENING = re.compile(
    r'\s*(?P<collection>\{\s*(?:"(?:type|name)"\s*:\s*"[^"\\]*"\s*,\s*)*"features"\s*:\s*)?\[\s*', re.ASCII
)
_COMMA = re.compile(r"\s*,\s*", re.ASCII)


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Readers raise ValueError with the cause; this adds the file."""
    try:
        yield
    except OSError as error:
        raise LabelError(path, error.strerror or str(error)) from error
    except ValueError as error:
        raise LabelError(path, str(error)) from error
    except RecursionError as error:  # Python's own limit, met by the JSON parser or by a reader
        raise LabelError(path, _TOO_DEEP) from error
    except MemoryError:
        raise LabelError(path, "it holds more objects than fit in memory; divide it, or allow more memory") from None


def read_each[Item, Result](noun: str, items: list[Item], read: Callable[[Item], Result]) -> list[Result]:
    return list(read_in_turn(noun, items, read))


def read_in_turn[Item, Result](
    noun: str, items: list[Item] | Iterator[Item], read: Callable[[Item], Result]
) -> Iterator[Result]:
    """`read` of every item. A malformed one fails the whole file, and is named by its number."""
    if not isinstance(items, list | Iterator):
        raise ValueError(f"expected a list with one entry per {noun}")
    for number, item in enumerate(items, 1):
        try:
            yield read(item)
        except KeyError as error:
            raise ValueError(f"{noun} {number}: {error} is missing") from error
        except (TypeError, AttributeError, IndexError, OverflowError, shapely.errors.ShapelyError) as error:
            raise ValueError(f"{noun} {number}: malformed ({error})") from error
        except ValueError as error:
            raise ValueError(f"{noun} {number}: {error}") from error


def load_document(path: Path) -> Any:
    """The root Element of an XML file, or the value of a JSON file."""
    text = _text_of(path)
    return _whole_xml(text) if isinstance(text, bytes) else _parse_json(text)


def stream_document(path: Path) -> tuple[Any, Iterator[Any] | None]:
    """The same, unless the file is one long list of objects: a JSON list, a FeatureCollection, or ASAP's XML.

    Then it is only enough to know the format by, and the objects, each parsed when it is asked for.
    Parsed whole, they would take ten times the file's size.
    """
    text = _text_of(path)
    if isinstance(text, bytes):
        if _root_tag(text) == "ASAP_Annotations":
            return Element("ASAP_Annotations"), _xml_items(text, "Annotation")
        return _whole_xml(text), None
    if not (opening := _LIST_OPENING.match(text)):
        return _parse_json(text), None
    items = _json_items(text, opening.end())
    first = list(islice(items, 1))
    return {"type": "FeatureCollection", "features": []} if opening["collection"] else first, chain(first, items)


def load_text(path: Path) -> str:
    try:
        return _unpack(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError("not UTF-8 text") from error


def xml_number(parent: Element, child: str, default: float | None = None) -> float:
    if text := (parent.findtext(child) or "").strip():
        return float(text.replace(",", "."))
    if default is None:
        raise KeyError(child)
    return default


def xml_vertices(elements: Iterable[Element]) -> Vertices:
    """The `X` and `Y` of each element. Programs write them with the computer's own decimal mark."""
    return as_vertices([[float(element.attrib[axis].replace(",", ".")) for axis in "XY"] for element in elements])


def write_json_list(file: BinaryIO, blocks: Iterable[list[Any]]) -> None:
    """One JSON list of the items of all `blocks`, of which only one is in memory at a time."""
    file.write(b"[")
    for number, block in enumerate(filter(None, blocks)):
        file.write(b",\n" * bool(number) + orjson.dumps(block, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1])
    file.write(b"]")


def _unpack(path: Path) -> bytes:
    _check_size(path.stat().st_size)
    try:
        match path.suffix.lower():
            case ".gz":
                with gzip.open(path) as file:
                    data = file.read(MAX_FILE_BYTES + 1)
            case ".zip":
                with zipfile.ZipFile(path) as archive, archive.open(_only_member(archive)) as member:
                    data = member.read(MAX_FILE_BYTES + 1)
            case _:
                data = path.read_bytes()
    except (EOFError, zlib.error, zipfile.BadZipFile, gzip.BadGzipFile, RuntimeError) as error:
        raise ValueError(f"cannot be unpacked ({error})") from error
    _check_size(len(data))
    return data


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    members = [m for m in archive.infolist() if not m.is_dir() and not PurePosixPath(m.filename).name.startswith(".")]
    if len(members) != 1:  # several may belong to several slides
        raise ValueError(f"the archive holds {len(members)} files, not one: unpack it")
    _check_size(members[0].file_size)
    return members[0]


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ValueError(f"an annotation file may hold at most {MAX_FILE_BYTES >> 20} MiB, unpacked")


def _text_of(path: Path) -> str | bytes:
    """Bytes for XML, which names its own encoding."""
    data = _unpack(path)
    if not data or data.isspace():
        raise ValueError("the file is empty")
    if data[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<") or path.suffix.lower() in (".xml", ".ndpa"):
        return data.lstrip()
    with _as_json():
        return data.decode("utf-8-sig")


@contextmanager
def _as_json() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"not JSON in UTF-8 ({error})") from error


def _parse_json(text: str) -> Any:
    with _as_json():
        return json.loads(text)  # not orjson, which refuses the NaN of QuPath's measurements


def _json_items(text: str, start: int) -> Iterator[Any]:
    """Of the list whose first item, or else its end, is at `start`."""
    decoder, end = json.JSONDecoder(), start
    with _as_json():
        following = None if text.startswith("]", start) else start
        while following is not None:
            item, end = decoder.raw_decode(text, following)
            yield item
            following = comma.end() if (comma := _COMMA.match(text, end)) else None
        stand_in = "{}" if end > start else ""  # for all the items, so that what follows them is judged as it stands
        try:
            json.loads(text[:start] + stand_in + text[end:])
        except json.JSONDecodeError as error:
            raise json.JSONDecodeError(error.msg, text, error.pos + end - start - len(stand_in)) from None


@contextmanager
def _as_xml() -> Iterator[None]:
    try:
        yield
    except DefusedXmlException as error:
        raise ValueError("XML that declares entities is not read") from error
    except (ParseError, LookupError) as error:
        raise ValueError(f"not well-formed XML ({error})") from error


def _root_tag(data: bytes) -> str:
    """Entities are declared before the root, so after this the far faster standard parser is safe."""
    with _as_xml():
        _, root = next(ElementTree.iterparse(io.BytesIO(data), ("start",)))
    return str(root.tag).rpartition("}")[2]


def _xml_items(data: bytes, tag: str | None) -> Iterator[Element]:
    """Each element of that tag, which is then dropped from the tree. With no tag, the root."""
    parents: list[Element] = []
    with _as_xml():
        try:
            for event, element in iterparse(io.BytesIO(data), ("start", "end")):
                if event == "start":
                    parents.append(element)
                    if len(parents) > MAX_NESTING:
                        raise ValueError(_TOO_DEEP)
                    continue
                parents.pop()
                element.tag = element.tag.rpartition("}")[2]  # a namespace must not hide the shapes
                if element.tag == tag or not (tag or parents):
                    yield element
                    if parents:
                        parents[-1].remove(element)
        except MemoryError:
            while parents:  # or there would be no room even for the message
                parents.pop().clear()
            raise


def _whole_xml(data: bytes) -> Element:
    _root_tag(data)
    [root] = _xml_items(data, None)
    return root
