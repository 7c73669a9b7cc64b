"""Pieces of text that mean something to some tagger. Joined at random, they reach the corners that noise would not."""

FRAGMENTS = [
    *["\n", "\n\n", "\r\n", " ", "   ", "\t", "\n  ", "\\n", "\x01", "\ud800", "\u2028", "𝕜", "a", "x y", "1", ","],
    *[":", " : ", ": ", " := ", "(", ")", "[", "]", "{", "}", "⟨", "«", "»", '"', "\\", "'", "<", ">", "|", "| ", "→ "],
    *["/-", "-/", "--", "/- c -/", "∀ ", "fun ", "=>", "@[", "private ", "```", "#", "let ", "by"],
    *["⊢", "⊢ ", "\n⊢ p", "case ", "case a\n", "Type", "Sort u", "α : Type u\n", "h : p\n", "h : ", "n: ℕ\n"],
    *["theorem ", "theorem t ", "\nlemma l (a : Type) : p := by\n", "example ", "\ndef f ", "instance ", "have "],
    *["[GOAL]", "[PROOFSTEP]", "[STATE]", "[/STATE]", "[TAC]", "[/TAC]", "[A]...[/A]", ":::", "/- tactic state:"],
    *["<|endoftext|>", "</s>", "<|im_start|>user", "<|im_end|>", "[INST]", "GOAL ", "State: ", "<|"],
    *["1 goal\n", "2 goals, goal 1 (?g)", "goal 2 is:\n", "goal 2 (?g) is:", "\n  ====\n", "=", "_", "(?", "a, "],
    *["  A : Set\n", "proof (prove)", "\nthis:", "using this:", "goal (", "goal (1 subgoal):", "goal:", "No subgoals!"],
]  # fmt: skip
