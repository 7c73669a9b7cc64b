import Lean
/-! Syntax that a proof may not have, since it runs code. The editor's tactic gets a copy of this namespace. -/
open Lean Elab

namespace HierPeft

/-- Tokens of Lean and its usual libraries that evaluate code, read files, start programs or call the network. -/
def refusedTokens : List String := [
  "run_tac", "run_conv", "by_elab", "eval%", "#eval", "#eval!", "include_str", "native_decide",
  "bv_decide", "bv_decide?", "bv_check", "polyrith", "plausible", "slim_check",
  "#leansearch", "#moogle", "#loogle", "#search", "#statesearch", "hammer",
  "suggest_tactics", "search_proof", "select_premises", "llmstep", "llmqed", "hier_suggest"]

/-- Constants that make the kernel run compiled code. -/
def refusedConstants : List String := ["reduceBool", "reduceNat", "ofReduceBool", "ofReduceNat"]

def mentions (stx : Syntax) (words : List String) : Bool :=
  Option.isSome <| stx.find? fun part => part.isIdent && part.getId.components.any (words.contains ·.toString)

def refusal? (stx : Syntax) : Option String :=
  if stx.isAtom then refusedTokens.find? fun token => (stx.getAtomVal.splitOn " ").contains token
  -- Verso's doc comments elaborate the code that they quote.
  else if (`doc.verso).isPrefixOf stx.getId || stx.isOfKind `Lean.Parser.Command.versoCommentBody then some "doc.verso"
  else if stx.isIdent then refusedConstants.find? (mentions stx [·])
  else if stx.isOfKind ``Parser.Term.unsafe || stx.isOfKind ``Parser.Command.unsafe then some "unsafe"
  -- On a `let rec` or a `where`, an attribute can register the definition as code to run.
  else if stx.isOfKind ``Parser.Term.attributes then some "@[…]"
  -- A whole `config` can switch `native` on without naming it.
  else if stx.isOfKind ``Parser.Tactic.decide && mentions stx ["native", "config"] then some "decide +native"
  else if stx.isOfKind ``Parser.Tactic.decide && (stx.find? (·.getAtomVal == "config")).isSome then some "decide +native"
  else none

def firstRefusal? (stx : Syntax) : Option String :=
  (stx.find? (refusal? · |>.isSome)).bind refusal?

end HierPeft
