"""True statements about small types, and seeded changes to them, of which stock Lean says whether they are false."""

import random
import re

from tests.lean.stock import stock_lean

DEFINITIONS = """inductive Tree | leaf | node (left : Tree) (key : Nat) (right : Tree) deriving DecidableEq
def Tree.size : Tree → Nat | .leaf => 0 | .node l _ r => l.size + r.size + 1
def Tree.depth : Tree → Nat | .leaf => 0 | .node l _ r => max l.depth r.depth + 1
def Tree.mirror : Tree → Tree | .leaf => .leaf | .node l k r => .node r.mirror k l.mirror
def Tree.keys : Tree → List Nat | .leaf => [] | .node l k r => l.keys ++ k :: r.keys
def halvings (n : Nat) : Nat := if h : n < 2 then 0 else halvings (n / 2) + 1
"""
_DOMAINS = """def lists : Nat → List (List Nat)
  | 0 => [[]]
  | n + 1 => [] :: (lists n).flatMap fun l => [0 :: l, 1 :: l, 2 :: l]
def trees : Nat → List Tree
  | 0 => [.leaf]
  | n + 1 => .leaf :: (trees n).flatMap fun l => (trees n).flatMap fun r => [.node l 0 r, .node l 1 r]
"""
# A variable's type follows from its name. Each has the values that stock Lean goes through.
_VARIABLES = (
    ("abc", "Nat", "List.range 20"),
    ("ij", "Int", "(List.range 21).map fun n => Int.ofNat n - 10"),
    ("kl", "List Nat", "lists 4"),
    ("xy", "BitVec 8", "(List.range 256).map (BitVec.ofNat 8)"),
    ("t", "Tree", "trees 3"),
    ("pq", "Bool", "[false, true]"),
)
TRUE = (
    "b ≤ a → a - b + b = a",
    "0 < b → a % b < b",
    "a / 2 * 2 + a % 2 = a",
    "min a b + max a b = a + b",
    "a * ( b + c ) = a * b + a * c",
    "a < b → b ≤ c → a + 1 ≤ c",
    "a - ( b + c ) = a - b - c",
    "0 < a → 2 ^ halvings a ≤ a",
    "halvings ( 2 * a + 2 ) = halvings ( a + 1 ) + 1",
    "0 ≤ i * i",
    "( i + j ) * ( i - j ) = i * i - j * j",
    "0 < j → 0 ≤ i % j",
    "( k ++ l ) .reverse = l .reverse ++ k .reverse",
    "( l .take a ) .length = min a l .length",
    "l .take a ++ l .drop a = l",
    "( k ++ l ) .sum = k .sum + l .sum",
    "a ∈ l → a ≤ l .sum",
    "( l .erase a ) .length ≤ l .length",
    "( x &&& y ) + ( x ||| y ) = x + y",
    "x &&& ( x - 1 ) ≤ x",
    "x ≤ y → x ≤ x + ( y - x ) / 2",
    "x < y → x < x + 1",
    "t .mirror .keys = t .keys .reverse",
    "t .depth ≤ t .size",
    "t .size < 2 ^ t .depth",
    "t .keys .length = t .size",
    "( !( p && q ) ) = ( !p || !q )",
)
_ALIKE = (
    ("+", "-", "*", "/"),
    ("<", "≤", "="),
    ("0", "1", "2"),
    ("min", "max"),
    ("&&&", "|||", "^^^"),
    ("&&", "||"),
    (".take", ".drop"),
    (".size", ".depth"),
    (".length", ".sum"),
    (".reverse", ".tail"),
    *(tuple(names) for names, _, _ in _VARIABLES if len(names) > 1),
)


def _variables_of(statement):
    used = set(re.findall(r"(?<![\w.])[a-z]\b", statement))
    return [(name, kind, values) for names, kind, values in _VARIABLES for name in names if name in used]


def as_theorem(name, statement):
    binders = " ".join(f"({variable} : {kind})" for variable, kind, _ in _variables_of(statement))
    return f"theorem {name} {binders} : {statement.replace(' .', '.')} := sorry\n"


def mutants(seed, count):
    """Each has lost a hypothesis, or has one word in place of another."""
    chance, found = random.Random(seed), {}
    while len(found) < count:
        words = chance.choice(TRUE).split()
        at = chance.randrange(len(words))
        others = [other for group in _ALIKE if words[at] in group for other in group if other != words[at]]
        if words[at] == "→":
            found[" ".join(words[at + 1 :])] = None
        elif others:
            found[" ".join([*words[:at], chance.choice(others), *words[at + 1 :]])] = None
    return list(found)


def verdicts_of_stock_lean(toolchain, statements):
    """Whether each holds for all the values above. One that is not well typed is left out."""
    lines = []
    for number, statement in enumerate(statements):
        loops = "".join(f"({values}).all fun ({name} : {kind}) => " for name, kind, values in _variables_of(statement))
        test = f"{loops}decide ({statement.replace(' .', '.')})"
        lines.append(f'#eval IO.println ("verdict {number} " ++ toString ({test}))\n')
    _, said = stock_lean(toolchain, DEFINITIONS + _DOMAINS + "".join(lines))
    return {statements[int(number)]: holds == "true" for number, holds in re.findall(r"verdict (\d+) (\w+)", said)}
