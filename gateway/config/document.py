"""A config file as text, and as YAML nodes that know their lines."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from gateway.config.problems import ConfigError, Problem

MAX_BYTES = 8_000_000

# It looks like indentation but is not, so it could move a team's setting to the top level unnoticed.
_NO_BREAK_SPACE = re.compile(r"^ *+(?:-|[\w*.-]++:)?\xa0++ *+[^\s#]", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Document:
    path: Path
    text: str
    encoding: str

    @classmethod
    def read(cls, path: Path) -> "Document":
        try:
            with path.open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        except FileNotFoundError:
            raise ConfigError(f"{path}: no such file; `seekgate init` writes one") from None
        except OSError as error:
            raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
        if len(data) > MAX_BYTES:
            raise ConfigError(f"{path}: is larger than {MAX_BYTES // 1_000_000} MB")
        encoding = json.detect_encoding(data)  # YAML takes the encodings that JSON takes
        try:
            return cls(path, data.decode(encoding), encoding)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{path}:{line}: is not Unicode text: save the file as UTF-8") from None

    @property
    def text_hash(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    def parse(self) -> yaml.Node | None:
        """Scalars stay text: the setting that takes one decides whether it is a number."""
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
        """The parser's own text quotes the line, which may hold a secret."""
        line = error.problem_mark.line if error.problem_mark else 0
        text = "".join(self.text.splitlines()[line : line + 1])
        cause = error.problem or ""
        fix = next((fix for sign, fix in _FIXES if re.search(sign, text)), _GENERAL_FIX)
        if error.context_mark and error.context_mark.line != line:
            cause += f" in what starts on line {error.context_mark.line + 1}"
        return Problem((), f"not valid YAML ({cause}): {fix}", line + 1)


_GENERAL_FIX = "check the indentation, quotes and brackets, and that a space follows each colon"
_FIXES = (
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"^```", "remove the Markdown fence"),
    (r"^---", "keep one document in the file"),
    (r"""[\[{,:]\s*\$\{.*\}.*[\]}]""", 'inside brackets, put a variable in quotes: ["${NAME}"]'),
    (r"(^|[\[,:-])\s*\*", 'put a pattern that starts with * in quotes: "*_plus"'),
)
