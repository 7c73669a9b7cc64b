import json

STATE = 'α : Type\nh :\n  s = "a, b"\n⊢ p 𝕜'
ROWS = [
    {"theorem": "first", "state": STATE, "tactic": "simp [h,\n  k]"},
    {"theorem": "second", "state": "⊢ True", "tactic": "trivial"},
]


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json_lines(rows), encoding="utf-8")
    return path
