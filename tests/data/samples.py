import json

STATE = 'α : Type\nh :\n  s = "a, b"\n⊢ p 𝕜'
ROWS = [
    {"theorem": "first", "state": STATE, "tactic": "simp [h,\n  k]"},
    {"theorem": "second", "state": "⊢ True", "tactic": "trivial"},
]
RISING = {"state": "α : Type\n⊢ p", "tactic": "simp"}
FALLING = {"state": "n : N\nα : Type\n⊢ p", "tactic": "simp"}
# At 45 bytes, these fit; keep their limited pair; lose it; and are left out.
LONG_ROWS = [
    RISING,
    {"state": "⊢ p\n\ncase b\nh : " + "x" * 40 + "\n⊢ q", "tactic": "simp"},
    {"state": "n : " + "N" * 40 + "\nα : Type\n⊢ p", "tactic": "simp"},
    FALLING | {"tactic": "x" * 60},
]


def json_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json_lines(rows), encoding="utf-8")
    return path
