import csv
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from hier_peft import HierPeftError
from hier_peft.common.user_files import files
from hier_peft.common.user_files.report import Report
from hier_peft.data import read_examples
from hier_peft.data.prompts.examples import Example
from tests.data.samples import ROWS, json_lines

EXPECTED = [Example("step", row["state"], row["tactic"], row["theorem"]) for row in ROWS]
BOM = b"\xef\xbb\xbf"
LINES = json_lines(ROWS).encode()


def table(delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([ROWS[0].keys(), *(row.values() for row in ROWS)])
    return text.getvalue().encode()


def parquet():
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), data)
    return data.getvalue()


FORMS = {
    "plain.jsonl": LINES,
    "lines_named.json": LINES,
    "array.json": json.dumps(ROWS).encode(),
    "array_named.jsonl": BOM + json.dumps(ROWS, indent=2).encode(),
    "from_jq.json": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
    "windows.jsonl": BOM + b"\r\n" + LINES.replace(b"\n", b"\r\n\r\n").replace(b"\\n", b"\\r\\n"),
    "joined.jsonl": b"".join(BOM + line for line in LINES.splitlines(keepends=True)),
    "upper.jsonl": json_lines({key.upper(): value for key, value in row.items()} for row in ROWS).encode(),
    "extra.jsonl": json_lines(row | {"version": 1, "file": "A.lean"} for row in ROWS).encode(),
    "plain.jsonl.gz": gzip.compress(BOM + LINES),
    "array.json.gz": gzip.compress(json.dumps(ROWS).encode()),
    "plain.csv": table(),
    "excel.csv": BOM + b"Steps;;\r\n\r\n" + table(";").replace(b"\n", b"\r\n").replace(b"\r\r", b"\r") + b";;\r\n",
    "plain.tsv": table("\t"),
    "plain.parquet": parquet(),
}


@pytest.mark.parametrize("name", FORMS)
def test_the_way_a_file_was_saved_changes_nothing(tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    assert list(read_examples(tmp_path / name)) == EXPECTED


@pytest.mark.parametrize(
    ("row", "fault"),
    [
        (b'{"state": "a", ', "not valid JSON"),
        (b'{"state": "a"}', r"columns \['state'\] fit no known layout"),
        (b'{"state": "a", "tactic": null}', "'tactic' should be text, but is missing"),
        (b'{"state": 7, "tactic": "b"}', "'state' should be text, but is the int 7"),
        (b'{"state": "a", "tactic": " "}', "'tactic' is empty"),
        (b'{"state": "a", "tactic": "b", "Tactic": "c"}', "could each be the tactic"),
        (b'{"state": "\xff", "tactic": "b"}', "not valid UTF-8"),
        (b'{"state": "\\ud800", "tactic": "b"}', "not valid UTF-8"),
        (b'"\\u001b[2J"', r"should be an object .*\\x1b"),
        (b'{"a":' * 5000, "not valid JSON"),
        (b'{"state": "' + b"a" * 10**6 + b'", "tactic": "b"}', "limit for an example is 1,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("line", [1, 4])
def test_a_bad_row_is_named_and_skipped_only_on_request(tmp_path, row, fault, line):
    path = tmp_path / "steps.jsonl"
    path.write_bytes(row + b"\n" + LINES if line == 1 else LINES + b"\n" + row)
    with pytest.raises(HierPeftError, match=f"steps.jsonl, line {line}: .*{fault}"):
        list(read_examples(path))
    report = Report()
    assert list(read_examples(path, skip_bad_rows=True, report=report)) == EXPECTED
    assert (report.rows, report.examples, report.left_out) == (3, 2, {"bad row": 1})
    assert f"line {line}" in str(report)


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "no examples"),
        (b"[]", "no examples"),
        (json.dumps(ROWS).encode()[:-9], "row 2 is not valid JSON"),
        (json.dumps([*ROWS, *ROWS]).replace("}]", ",,}]").encode(), "row 4 is not valid JSON"),
        (gzip.compress(LINES)[:-9], "ended before"),
        (parquet()[:-9], "not valid Parquet"),
        (LINES.decode().encode("utf-16"), "UTF-16"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b'state,tactic\n"a,b\n', "line 2 is neither JSON nor valid CSV"),
        (b"state,tactic,state\na,b,c\n", "names a column twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_is_refused_even_when_skipping(tmp_path, content, fault):
    (tmp_path / "broken").write_bytes(content)
    with pytest.raises(HierPeftError, match=fault) as error:
        list(read_examples(tmp_path / "broken", skip_bad_rows=True))
    assert "broken" in str(error.value)


def test_a_csv_row_is_placed_by_its_first_line(tmp_path):
    (tmp_path / "steps.csv").write_bytes(table() + b"third,a,simp [b, c]\r\n")
    with pytest.raises(HierPeftError, match="line 8: it has 4 cells, but the header has 3"):
        list(read_examples(tmp_path / "steps.csv"))


@pytest.mark.parametrize("opening", [b'{"state": "', b'[{"state": "', b'state,tactic\n"'])
def test_an_endless_row_is_refused_before_it_is_read_whole(monkeypatch, opening):
    monkeypatch.setattr(files, "MAX_ROW_BYTES", 2**20)

    class Counted(io.BytesIO):
        def close(self):
            pass

    stream = Counted(opening + b"a" * 2**23)
    with pytest.raises(HierPeftError, match="limit of 1 MiB a row"):
        list(files.file_rows("huge", lambda: stream))
    assert stream.tell() < 2**21
