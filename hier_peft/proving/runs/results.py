"""A run's two files, `results.jsonl` and `manifest.json`: their rows, versions and readers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypedDict

from hier_peft.common.config import migrate_prompt_format
from hier_peft.common.errors import HierPeftError
from hier_peft.common.files import read_record, read_rows
from hier_peft.common.settings import checked
from hier_peft.proving.search.result import FORMAT_VERSION, STORED_TYPES, Result

MANIFEST_VERSION = 2
"""It differs from version 1 as that of `hierarchy_config.json` does, in one prompt format's name."""
RESULTS_NAME = "results.jsonl"
MANIFEST_NAME = "manifest.json"
ANSWERS = "answers"
"""The generator's kind in the manifest of `check`, whose results have a row for each answer."""


class Tally(TypedDict):
    """The counts of some results. With no theorem, there is no pass rate and no interval."""

    theorems: int
    proved: int
    pass_rate: float | None
    interval: list[float] | None
    proved_in_several_steps: int


class Summary(Tally):
    """Of a finished run, as `hier-peft prove --json` prints it."""

    format_version: int
    output: str
    k: int
    seen: list[str]
    steps_by_source: dict[str, int]
    failures: dict[str, int]
    cut_replies: int
    not_elaborated: dict[str, str | None]
    rests_on_sorry: dict[str, str | None]
    rewritten: dict[str, list[str]]
    notes: list[str]
    pairs: int | None
    model_seconds: float
    lean_seconds: float
    load_seconds: float


def read_answers(path: Path) -> Iterator[tuple[str, Result]]:
    """Every row, after its place."""
    return ((where, _result(row, where)) for where, row in read_rows(path, FORMAT_VERSION, FORMAT_VERSION))


def read_results(path: Path) -> dict[str, Result]:
    """The rows by name. Only `name`, `proved` and `proof` are needed, so that other tools can write the file."""
    results: dict[str, Result] = {}
    for where, result in read_answers(path):
        if result.name in results:
            raise HierPeftError(f"{where}: {result.name!r} has a row already. Remove one of the two.")
        results[result.name] = result
    return results


def _result(row: dict[str, Any], where: str) -> Result:
    given = {name: row[name] for name in STORED_TYPES if row.get(name) is not None}
    if not given.keys() >= {"name", "proved"}:
        raise HierPeftError(f"{where}: a result needs `name`, a string, and `proved`, true or false.")
    given["proof"] = row.get("proof") or []
    for name, value in given.items():
        checked(f"{where}: `{name}`", STORED_TYPES[name], value, strict=True)
    if given["proved"] and not given["proof"]:
        raise HierPeftError(f"{where}: `proof` must be the list of the proof's tactics, and is empty.")
    return Result(**{"rules": 1, **given})


def read_manifest(path: Path) -> dict[str, Any]:
    manifest = read_record(path, MANIFEST_VERSION)
    match manifest:
        case {
            "search": {"attempts": int(attempts), "samples": int(samples)},
            "theorems": {"count": int(), "digest": str()},
            "generator": dict(),
            "versions": dict(),
        } if attempts > 0 and samples > 0:
            migrate_prompt_format(manifest["generator"], manifest["format_version"])
            return manifest
    raise HierPeftError(f"{path}: not a manifest that `hier-peft prove` or `check` wrote.")
