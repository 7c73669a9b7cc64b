import pytest

from hier_peft import HierPeftError
from hier_peft.common.journal import Journal


def resumed(path):
    journal = Journal(path)
    journal.resume()
    return journal


def test_a_kill_at_any_byte_loses_only_the_row_in_progress(tmp_path):
    path = tmp_path / "journal.jsonl"
    rows = {"a": {"text": "⊢ p\n"}, "b": {"text": "\udcff"}}
    Journal(path).add(*({"key": key, **row} for key, row in rows.items()))
    whole = path.read_bytes()
    ends = {"a": whole.index(b"\n"), "b": len(whole) - 1}
    for length in range(len(whole) + 1):
        path.write_bytes(whole[:length])
        first = resumed(path)
        first.add({"key": "c", "text": "later"})
        expected = {key: row if length >= ends[key] else None for key, row in rows.items()} | {"c": {"text": "later"}}
        for journal in (first, resumed(path)):
            assert {key: journal.get(key) for key in expected} == expected


def test_the_last_row_of_a_key_counts(tmp_path):
    Journal(tmp_path / "j").add({"key": "a", "errors": ["lost"]}, {"key": "a", "errors": []})
    assert resumed(tmp_path / "j").get("a") == {"errors": []}


@pytest.mark.parametrize(
    "content", [b"my notes", b'{"mine": 1', b'{"mine": 1}\n{"mi', b'{"format_version": 1}\n', b'{"format_version": 9}']
)
def test_another_file_is_refused_and_left_alone(tmp_path, content):
    (path := tmp_path / "mine.jsonl").write_bytes(content)
    with pytest.raises(HierPeftError, match=r"mine\.jsonl, line 1"):
        resumed(path)
    assert path.read_bytes() == content
