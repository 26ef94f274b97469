"""Reads a config file into plain values. The settings' types guide it, so it can forgive loose YAML."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from gateway.config.problems import ConfigError, Location, Problem
from gateway.config.schema import Config
from gateway.tools.settings import as_tool_name

_MAX_BYTES = 8_000_000
FILE_PREFIX = "file:"
"""A variable whose name starts with this is read from a file, such as a mounted secret."""

# A no-break space only looks like indentation, so it could move a team's setting to the top level unnoticed.
_NO_BREAK_SPACE = re.compile(r"^ *+(?:-|[\w*.-]++:)?\xa0++ *+[^\s#]", re.MULTILINE)

_SLASH_COMMENT = re.compile(r"""(?:[^#]*[,{\["]\s)?\s*//""")
"""Editors allow such comments in the JSON of their MCP servers."""
_GENERAL_FIX = "check the indentation, quotes and brackets, and that a space follows each colon"
_SYNTAX_FIXES = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^```", "remove the Markdown fence"),
    (r"^---", "keep one document in the file"),
    (r"""[\[{,:]\s*\$\{.*\}.*[\]}]""", 'inside brackets, put a variable in quotes: ["${NAME}"]'),
    (r"(^|[\[,:-])\s*\*", 'put a pattern that starts with * in quotes: "*_plus"'),
)

_VARIABLE = re.compile(r"\$\$\{|\$\{\s*(?:env:)?(file:[^{}\n]+?|[A-Za-z_]\w*)\s*(?::-([^{}]*))?\}|\$\{")
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_LISTS = (list, tuple, set, frozenset, Sequence)
_ABSENT: Any = object()
_MAX_VALUES = 500_000  # Aliases can expand a small file into a huge number of values.


@dataclass(frozen=True, slots=True)
class ConfigFile:
    path: Path
    text: str
    encoding: str

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        try:
            with path.open("rb") as file:
                data = file.read(_MAX_BYTES + 1)
        except FileNotFoundError:
            raise ConfigError(f"{path}: no such file; `seekgate init` writes one") from None
        except OSError as error:
            raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
        if len(data) > _MAX_BYTES:
            raise ConfigError(f"{path}: is larger than {_MAX_BYTES // 1_000_000} MB")
        encoding = json.detect_encoding(data)  # YAML allows the same encodings as JSON.
        try:
            return cls(path, data.decode(encoding), encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{path}:{line}: is not Unicode text: save the file as UTF-8") from None

    def fingerprint(self) -> str:
        """Hash the text and the files that it reads, so that a rotated secret counts as an edit."""
        names = [name for name, _ in _VARIABLE.findall(self.text) if name.startswith(FILE_PREFIX)]
        secrets = [_read_secret(name, self.path.parent) for name in names]
        return hashlib.sha256((json.dumps(secrets) + self.text).encode(errors="surrogatepass")).hexdigest()

    def parse(self) -> yaml.Node | None:
        """Parse the text into YAML nodes. Scalars stay strings until their setting's type converts them."""
        if found := _NO_BREAK_SPACE.search(self.text):
            line = self.text.count("\n", 0, found.start()) + 1
            message = "has a no-break space, as pasted text does: type a plain one"
            raise ConfigError(f"{self.path}:{line}: {message}")
        try:
            root: yaml.Node | None = yaml.compose(self.text, yaml.CBaseLoader)
            return root
        except yaml.MarkedYAMLError as error:
            problem = self._syntax_problem(error)
        except yaml.reader.ReaderError as error:
            line = self.text.encode().count(b"\n", 0, error.position) + 1
            problem = Problem((), "remove the control character from this line", line)
        raise ConfigError.listing(str(self.path), [problem])

    def _syntax_problem(self, error: yaml.MarkedYAMLError) -> Problem:
        """Describe a syntax error without quoting its line, which may hold a secret."""
        line = error.problem_mark.line if error.problem_mark else 0
        lines, cause = self.text.splitlines(), error.problem or ""
        text = "".join(lines[line : line + 1])
        # The parser stumbles up to two lines after a comment that it does not know.
        for at in range(max(0, line - 2), min(line + 1, len(lines))):
            if _SLASH_COMMENT.match(lines[at]):
                return Problem((), "not valid YAML: start a comment with #", at + 1)
        if "flow" in (error.context or ""):  # Inside brackets, as in JSON, tabs may indent.
            text = text.lstrip()
        fix = next((fix for sign, fix in _SYNTAX_FIXES if re.search(sign, text)), _GENERAL_FIX)
        if error.context == "while parsing a quoted scalar":
            fix = r"inside double quotes, write a backslash as \\ and an emoji as itself"
        if error.context_mark and error.context_mark.line != line:
            cause += f" in what starts on line {error.context_mark.line + 1}"
        return Problem((), f"not valid YAML ({cause}): {fix}", line + 1)


class YamlLoader:
    """Converts one file. A bad value is reported and left out, so that the rest is still checked."""

    def __init__(self, env: Mapping[str, str], folder: Path = Path()) -> None:
        self._env = env
        self._folder = folder
        self.problems: list[Problem] = []
        self.unset: dict[Location, str] = {}
        """This maps a value's location to the variable that it needs, if that is unset or empty."""
        self.lines: dict[Location, int] = {}
        self.sections: dict[Location, type[BaseModel]] = {}

    def load(self, file: ConfigFile) -> dict[str, Any]:
        root = file.parse()
        try:
            values = self.convert(root, Config) if root else {}
        except RecursionError:
            raise ConfigError(f"{file.path}: is nested too deeply, or its aliases never end") from None
        return values if isinstance(values, dict) else {}

    def convert(self, node: Node, annotation: Any, at: Location = ()) -> Any:
        self.lines.setdefault(at, node.start_mark.line + 1)
        if len(self.lines) > _MAX_VALUES:
            raise RecursionError
        kind = _type_for(node, annotation)
        if node.tag.startswith("!"):
            return self._reject(at, "YAML tags are not supported; write ${NAME} to read the environment")
        if is_null(node) and node.value and NoneType in get_args(annotation):
            return None
        if _node_class(kind) is MappingNode or (kind is Any and isinstance(node, MappingNode)):
            return self._block(node, kind, at)
        if _node_class(kind) is SequenceNode or (kind is Any and isinstance(node, SequenceNode)):
            return self._list(node, (*get_args(kind), Any)[0], at)
        if not isinstance(node, ScalarNode):
            return self._reject(at, "must be a single value, not a list or a block")
        return self._scalar(node, kind, at)

    def line_of(self, location: Location) -> int | None:
        """Return the line of the value, or of the nearest block around it."""
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location)

    def fill_in(self, text: str) -> str:
        """Fill in the variables of text that could not be parsed. One that is unset becomes nothing."""
        return _VARIABLE.sub(lambda found: self._value_of(*found.groups()) or "", text)

    def _block(self, node: Node, kind: Any, at: Location) -> Any:
        if is_section(kind):
            self.sections[at] = kind
        if is_null(node):
            return {}
        if not isinstance(node, MappingNode):
            return self._reject(at, "must be a block of `name: value` lines, with a space after each colon")
        block: dict[str, Any] = {}
        seen: dict[str, int] = {}
        for key, child, merged in self._pairs(node, at):
            name, annotation = _field_for(kind, key.value.strip())
            if at == ("providers",) or at[2:] == ("provider_keys",):
                name = name.lower()
            identity = name if annotation is Any else name.casefold()
            if at in (("mcp_servers",), ("openapi_servers",)):  # `a b` and `a.b` would become one server.
                identity = as_tool_name(identity)
            line = key.start_mark.line + 1
            if identity not in seen:
                seen[identity] = self.lines[*at, name] = line
                value = None if annotation is None else self.convert(child, annotation, (*at, name))
                if value is not _ABSENT:
                    block[name] = value
            elif not merged:
                message = f"is already set on line {seen[identity]}: keep one"
                self.problems.append(Problem((*at, name), message, line))
        return block

    def _pairs(self, node: Node, at: Location) -> Iterator[tuple[ScalarNode, Node, bool]]:
        """Yield a block's own entries, then those that `<<` merges in, each with whether it was merged."""
        bases: list[Node] = []
        for key, child in node.value:
            if not isinstance(key, ScalarNode):
                self._reject(at, "has a list or a block where a name should be")
            elif key.value == "<<":
                bases += child.value if isinstance(child, SequenceNode) else [child]
            else:
                yield key, child, False
        for base in bases:
            if isinstance(base, MappingNode):
                yield from ((key, child, True) for key, child, _ in self._pairs(base, at))
            else:
                self._reject(at, "can merge only a block with <<")

    def _list(self, node: Node, item: Any, at: Location) -> Any:
        """Convert a list. One whose entries are all commented out is empty, so an `allow` fails closed."""
        if isinstance(node, MappingNode):
            return self._reject(at, "must be a list, such as [one, two]")
        if isinstance(node, ScalarNode) and not node.style and "," in node.value:
            return self._reject(at, "put several entries in brackets: [one, two]")
        children = node.value if isinstance(node, SequenceNode) else [node]
        values = [self.convert(child, item, (*at, index)) for index, child in enumerate(children)]
        kept = [index for index, value in enumerate(values) if value is not _ABSENT]
        for position, index in enumerate(kept):
            self.lines[*at, position] = self.lines[*at, index]
        return [values[index] for index in kept]

    def _scalar(self, node: ScalarNode, kind: Any, at: Location) -> Any:
        if is_null(node):
            return None if kind is Any else _ABSENT
        if kind is Any and not node.style and _JSON_SCALAR.fullmatch(node.value.lower()):
            return json.loads(node.value.lower())
        text = self._substitute(node.value, at)
        if kind is Any or text is _ABSENT:
            return text
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        return next(
            (choice for choice in choices if _normalize(str(choice)) == _normalize(text)), text.strip()
        )

    def _substitute(self, text: str, at: Location) -> Any:
        """Fill in the variables. This happens after parsing, so their values are never read as YAML."""
        parts, end = [], 0
        for found in _VARIABLE.finditer(text):
            name, default = found.groups()
            if found[0] == "${":
                forms = "${NAME} or ${NAME:-default}, and a file as ${file:PATH}"
                return self._reject(at, f"write a variable as {forms}; $${{ is a plain ${{")
            value = self._value_of(name, default)
            if value is None:
                self.unset[at] = name
                return _ABSENT
            parts += [text[end : found.start()], value]
            end = found.end()
        return "".join(parts) + text[end:]

    def _value_of(self, name: str | None, default: str | None) -> str | None:
        if name is None:
            return "${"
        value = _read_secret(name, self._folder) if name.startswith(FILE_PREFIX) else self._env.get(name, "")
        return value.strip() or default

    def _reject(self, at: Location, message: str) -> Any:
        self.problems.append(Problem(at, message, self.line_of(at)))
        return _ABSENT


def _read_secret(name: str, folder: Path) -> str:
    """Return the text of the file that a variable names, or nothing if it cannot be read."""
    with suppress(OSError, ValueError, RuntimeError):
        path = folder / Path(name.removeprefix(FILE_PREFIX).strip()).expanduser()
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:  # Opening a pipe could block for ever.
            data = path.read_bytes()
            return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    return ""


def _field_for(kind: Any, key: str) -> tuple[str, Any]:
    """Return the name and type of a block's entry. The type is None for an unknown key."""
    if not is_section(kind):
        return key, (Any, *get_args(kind))[-1]
    for name, field in public_fields(kind).items():
        if _normalize(name) == _normalize(key):
            return name, field.annotation
    return key, None


def _type_for(node: Node, annotation: Any) -> Any:
    kinds = alternatives(annotation)
    return next((kind for kind in kinds if _node_class(kind) is type(node)), kinds[0])


def _node_class(kind: Any) -> type[Node]:
    if is_section(kind) or get_origin(kind) in (dict, Mapping):
        return MappingNode
    return SequenceNode if get_origin(kind) in _LISTS else ScalarNode


def is_null(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style and node.value.lower() in ("", "~", "null")


def _normalize(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, BaseModel)


def public_fields(section: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return a section's settings under the names that a config file uses."""
    return {field.alias or name: field for name, field in section.model_fields.items()}


def alternatives(annotation: Any) -> list[Any]:
    """Return the types that an annotation allows, without `None` and constraints."""
    if get_origin(annotation) is Annotated:
        return alternatives(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [kind for member in get_args(annotation) for kind in alternatives(member)]
    return [] if annotation is NoneType else [annotation]
