"""The keys in a config file. Editing them needs none of the variables that the rest of the file reads."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from yaml import MappingNode, Node

from gateway.config.document import Document
from gateway.config.keys import entry_hash, hash_of, hashed_entry, is_hashed
from gateway.config.problems import ConfigError
from gateway.config.reading import Reading
from gateway.config.saving import locked, save
from gateway.config.splicing import Step, items_of, with_item, without_item

_ID_LENGTH = 12


@dataclass(frozen=True, slots=True)
class StoredKey:
    team: str | None
    """None for an admin key."""
    hash: str
    """Empty when the key is in a variable that is not set here."""
    node: Node
    holder: Node

    @property
    def id(self) -> str:
        return self.hash[:_ID_LENGTH] or f"line-{self.line}"

    @property
    def line(self) -> int:
        return self.node.start_mark.line + 1

    @property
    def owner(self) -> str:
        return "admin" if self.team is None else f"team {self.team}"

    @property
    def stored(self) -> str:
        if "${" in self.node.value:
            return "variable"
        return "hash" if is_hashed(self.node.value) else "plain text"


def list_keys(path: Path, env: Mapping[str, str]) -> list[StoredKey]:
    return _keys(Document.read(path), env)


def add_key(path: Path, env: Mapping[str, str], team: str | None, key: str) -> tuple[StoredKey, bool]:
    """The key as stored, and whether it is its owner's first."""
    with locked(path) as draft:
        document = Document.read(path)
        before, root, names = _keys(document, env), document.parse(), _location(team)
        found = _follow(root, names)
        text = with_item(document.text, root, found, names[len(found) :], hashed_entry(key))
        edited = replace(document, text=text)
        after = _checked(edited, env, [*(old.hash for old in before), hash_of(key)])
        save(edited, draft)
    added = next(new for new in after if new.hash == hash_of(key))
    return added, all(old.team != added.team for old in before)


def remove_key(path: Path, env: Mapping[str, str], wanted: str) -> StoredKey:
    """Remove every entry that stands for the key, which is given as its id or as itself."""
    with locked(path) as draft:
        document = Document.read(path)
        keys = _keys(document, env)
        chosen = [key for key in keys if key.id == wanted.lower() or key.hash == entry_hash(wanted)]
        if not chosen:
            raise ConfigError(f"{path} has no such key: `seekgate keys list` shows the ids")
        text = document.text
        for key in sorted(chosen, key=lambda key: -key.node.start_mark.index):
            text = without_item(text, key.holder, key.node)
        edited = replace(document, text=text)
        _checked(edited, env, [key.hash for key in keys if key not in chosen])
        save(edited, draft)
    return chosen[0]


def _keys(document: Document, env: Mapping[str, str]) -> list[StoredKey]:
    root, reading = document.parse(), Reading(env)
    values = reading.file(document)
    if reading.problems:
        raise ConfigError.listing(str(document.path), reading.problems)
    keys = []
    for team in (*values.get("teams", {}), None):
        found = _follow(root, names := _location(team))
        for node in items_of(found[-1][1]) if len(found) == len(names) else []:
            entry = reading.value(node, str)
            digest = entry_hash(entry) if isinstance(entry, str) else ""
            keys.append(StoredKey(team, digest, node, holder=found[-1][1]))
    return keys


def _checked(edited: Document, env: Mapping[str, str], hashes: Sequence[str]) -> list[StoredKey]:
    """Anchors and rare layouts can make an edit mean something else. Such a one is never saved."""
    with suppress(ConfigError):
        keys = _keys(edited, env)
        if Counter(key.hash for key in keys) == Counter(hashes):
            return keys
    raise ConfigError(
        f"{edited.path}: is left as it was: write `keys` as a plain list, with no anchor or alias"
    )


def _location(team: str | None) -> tuple[str, ...]:
    return ("admin", "keys") if team is None else ("teams", team, "keys")


def _follow(node: Node | None, names: Sequence[str]) -> list[Step]:
    """The entries along the names, as far as the file has them."""
    for key, value in node.value if names and isinstance(node, MappingNode) else ():
        if key.value.strip().casefold() == names[0].casefold():
            return [(key, value), *_follow(value, names[1:])]
    return []
