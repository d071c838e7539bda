"""Reads a YAML file as people save it, and names the slips that would otherwise pass for other values."""

import re
from pathlib import Path
from typing import Any

import yaml

from outrider_cli.errors import Problem

_INVISIBLE = "\u00a0\u200b\u200e\u200f\u202f\u2060\u3000\ufeff"
_IN_CURLY_QUOTES = re.compile(r"[\u2018\u201c\u201e][^\u201c\u201d]*[\u2019\u201c\u201d]")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        document = yaml.load(text := path.read_bytes(), _Loader)
    except OSError as error:
        raise Problem(f"{path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and that may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = str(error.problem)
        if " alias " in cause or " tag " in cause:  # which would be quoted, too
            cause = "put a value that begins with * or ! in quotes"
        raise Problem(f"{path}: line {line}: not valid YAML: {cause}{_unseen_cause(text)}") from None
    except RecursionError:
        raise Problem(f"{path}: not valid YAML: nested too deeply") from None
    except yaml.YAMLError as error:
        raise Problem(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    except ValueError, LookupError, AttributeError:
        raise Problem(f"{path}: not valid YAML: a value does not fit its `!!` tag") from None
    if not isinstance(document, dict | None):
        raise Problem(f"{path}: expected `key: value` lines")
    return document or {}


def _unseen_cause(text: bytes) -> str:
    if "\N{NO-BREAK SPACE}".encode() in text:
        return "; the file has no-break spaces, as from a web page: type plain ones"
    return "; the file has tabs: indent with spaces" if b"\t" in text else ""


class _Loader(yaml.SafeLoader):
    """Leaves every value as it was typed, for its setting to read: `007` and `no` are fine names. Refuses repeats."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if node.flow_style and value.value == "" and not _has_colon(key, value):
                problem = "a key in braces has no value: put a space after each colon, and no comma in a number"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep=True)  # which refuses an alias inside its own anchor

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        """What a word processor or a web page adds would make a name match nothing, and its budget stop nobody."""
        text = str(super().construct_scalar(node))
        if getattr(node, "style", None):
            return text
        if text != text.strip(_INVISIBLE) or _IN_CURLY_QUOTES.fullmatch(text):
            problem = "a key or value has an invisible character or curly quotes around it: type it anew"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return text


def _has_colon(key: Any, value: Any) -> bool:
    """`{input: 2,50}` is a price of 2 and a key `50`, and `{max_days:30}` is one key. Both would pass for blanks."""
    return ":" in key.end_mark.buffer[key.end_mark.pointer : value.start_mark.pointer]
