import HierPeft.Source
/-! What a proof must pass: no syntax that runs code before, and the axiom check and the kernel after. -/
open Lean Elab

namespace HierPeft

/-- Tokens of Lean, Batteries and Mathlib that evaluate code, read files or start programs. -/
def refusedTokens : List String := [
  "run_tac", "run_conv", "by_elab", "eval%", "#eval", "#eval!", "include_str", "native_decide",
  "bv_decide", "bv_decide?", "bv_check", "polyrith", "plausible", "slim_check"]

/-- Constants that make the kernel run compiled code. -/
def refusedConstants : List String := ["reduceBool", "reduceNat", "ofReduceBool", "ofReduceNat"]

def mentions (stx : Syntax) (words : List String) : Bool :=
  Option.isSome <| stx.find? fun part => part.isIdent && part.getId.components.any (words.contains ·.toString)

def refusal? (stx : Syntax) : Option String :=
  if stx.isAtom then refusedTokens.find? fun token => (stx.getAtomVal.splitOn " ").contains token
  else if stx.isIdent then refusedConstants.find? (mentions stx [·])
  else if stx.isOfKind ``Parser.Term.unsafe then some "unsafe"
  -- On a `let rec` or a `where`, an attribute can register the definition as code to run.
  else if stx.isOfKind ``Parser.Term.attributes then some "@[…]"
  -- A whole `config` can switch `native` on without naming it.
  else if stx.isOfKind ``Parser.Tactic.decide && mentions stx ["native", "config"] then some "decide +native"
  else if stx.isOfKind ``Parser.Tactic.decide && (stx.find? (·.getAtomVal == "config")).isSome then some "decide +native"
  else none

def refuseCode (stx : Syntax) : RequestM Unit := do
  if let some what := (stx.find? (refusal? · |>.isSome)).bind refusal? then
    fail "refused" s!"`{what}` can run arbitrary code, so it is not allowed in a proof"

/-- Lean forgets an `example` as soon as it is elaborated. As a `def` it leaves a constant to check. -/
def nameExample (command : Syntax) : Syntax :=
  command.rewriteBottomUp fun stx =>
    if stx.isOfKind ``Parser.Command.example then
      let name := mkNode ``Parser.Command.declId #[mkIdentFrom stx[0] `hier_peft_example, mkNullNode]
      mkNode ``Parser.Command.definition #[mkAtomFrom stx[0] "def", name, stx[1], stx[2], mkNullNode]
    else stx

def axiomsOf (env : Environment) (name : Name) : IO (Array Name) := do
  let (axioms, _) ← (collectAxioms name : CoreM _).toIO { fileName := "", fileMap := default } { env }
  return axioms

/-- Elaborate `text`, a statement with its proof, at `place`, and accept it only if the kernel does. -/
def checkProof (place : Place) (text : String) (cancel : IO.CancelToken) : RequestM Unit := do
  let place ← place.withText text
  let some declaration := declarationOf? place.command | fail "syntax" "expected a theorem"
  refuseCode declaration.value
  let after ← place.elaborate (nameExample place.command) cancel
  failOnErrors "error" after.messages
  let before := place.state.env.constants
  let added : Std.HashMap Name ConstantInfo := after.env.constants.foldStage2 (s := {}) fun added name info =>
    if before.contains name then added else added.insert name info
  if added.isEmpty then
    fail "unsound" "the proof declared nothing"
  for (name, _) in added do
    for used in ← axiomsOf after.env name do
      unless [``propext, ``Classical.choice, ``Quot.sound].contains used do
        fail "unsound" s!"the proof depends on the axiom {used}"
  -- Elaboration can be told to skip the kernel, so the kernel is asked again here.
  if let .error error ← (place.state.env.replay added).toBaseIO then
    fail "unsound" s!"the kernel rejects the proof: {error}"

end HierPeft
