import HierPeft.Check
/-! Proof states as values: pausing a proof at its start, and going on from any pause with one more tactic. -/
open Lean Elab Tactic

namespace HierPeft

/-- All that the elaborator holds between two tactics. -/
structure Paused where
  coreContext : Core.Context
  core : Core.State
  metaContext : Meta.Context
  metaState : Meta.State
  termContext : Term.Context
  term : Term.State
  goals : Array PrintedGoal

def pause (before : Array PrintedGoal) : TacticM Paused := do
  let goals ← printGoals (← getUnsolvedGoals) before
  return {
    coreContext := ← readThe Core.Context, core := { ← getThe Core.State with messages := {}, traceState := {} }
    metaContext := ← readThe Meta.Context, metaState := ← getThe Meta.State
    termContext := ← readThe Term.Context, term := ← getThe Term.State, goals }

initialize paused : IO.Ref (Option Paused) ← IO.mkRef none

/-- Stands in for a proof. Pausing from inside gives the proof's own variables, options and open namespaces,
in an environment that does not hold the theorem yet. -/
def pauseTactic : Tactic := fun _ => do
  let goal ← getMainGoal
  if (← paused.get).isNone then
    -- Lean offers the theorem itself as a hidden local, for recursion. A search must not cite it.
    let declaration ← goal.getDecl
    let locals := declaration.lctx.foldl (init := declaration.lctx) fun locals entry =>
      if entry.isAuxDecl then locals.erase entry.fvarId else locals
    let instances := declaration.localInstances.filter (locals.contains ·.fvar.fvarId!)
    let fresh ← Meta.mkFreshExprMVarAt locals instances declaration.type .syntheticOpaque declaration.userName
    setGoals [fresh.mvarId!]
    paused.set (some (← fresh.mvarId!.withContext (pause #[])))
  admitGoal goal
  setGoals []

initialize tacticElabAttribute.addBuiltin `HierPeft.pause ``pauseTactic pauseTactic

/-- The state at the start of one `by` block of the declaration after `place`. -/
def pose (place : Place) (block : Nat) (cancel : IO.CancelToken) : RequestM Paused := do
  let some declaration := declarationOf? place.command | fail "syntax" "expected a theorem"
  paused.set none
  let after ← place.elaborate (wrapBlocks place.command (declaration.blocks.filter (·.1 == block)) `HierPeft.pause) cancel
  let state? ← paused.swap none
  if block == 0 || state?.isNone then
    failOnErrors "error" after.messages
  state?.getDM (fail "error" s!"the proof has no tactic block {block}")

def parseTactic (state : Paused) (input : Parser.InputContext) (text : String) : RequestM Syntax := do
  let { options, currNamespace, openDecls, .. } := state.coreContext
  let env := state.core.env
  let parser := Parser.andthenFn Parser.whitespace Parser.Tactic.tacticSeq.fn
  let result := parser.run input { env, options, currNamespace, openDecls } (Parser.getTokenTable env) (Parser.mkParserState text)
  if !result.allErrors.isEmpty then
    fail "syntax" (result.toErrorMsg input)
  if result.pos.byteIdx < text.utf8ByteSize then
    fail "syntax" ((result.mkError "a tactic, or the end of the text").toErrorMsg input)
  if result.stxStack.back.getPos?.isNone then
    fail "syntax" "expected a tactic"
  return result.stxStack.back

def runTactic (state : Paused) (text : String) (cancel : IO.CancelToken) : RequestM Paused := do
  let input := Parser.mkInputContext text "tactic"
  let tactic ← parseTactic state input text
  refuseCode tactic
  let goals := state.goals.toList.map (·.goal)
  let step : TacticM (Option Paused) := do
    runStrictly tactic
    -- The final check would catch this too, but only after a search has spent its budget below here.
    if ← goals.anyM fun goal => return (← instantiateMVars (.mvar goal)).hasSorry then
      return none
    pause state.goals
  let context := { state.coreContext with
    fileMap := input.fileMap, ref := tactic, cancelTk? := some cancel, initHeartbeats := ← IO.getNumHeartbeats }
  let run := step { elaborator := .anonymous } |>.run' { goals } |>.run' state.termContext state.term
    |>.run' state.metaContext state.metaState |>.run' context state.core
  match ← run.toBaseIO with
  | .ok (some next) => return next
  | .ok none => fail "unsound" "the tactic leaves a `sorry` in the proof"
  | .error error => fail "error" (← error.toMessageData.toString)

end HierPeft
