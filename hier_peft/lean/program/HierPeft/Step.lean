import HierPeft.Allowed
/-! Proof states as values: going on from any pause in a proof with one more tactic. -/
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
  /-- The goal at the start of the proof. -/
  root : MVarId

def pauseWith (root : MVarId) (goals : Array PrintedGoal) : TacticM Paused := do
  return {
    coreContext := ← readThe Core.Context, core := { ← getThe Core.State with messages := {}, traceState := {} }
    metaContext := ← readThe Meta.Context, metaState := ← getThe Meta.State
    termContext := ← readThe Term.Context, term := ← getThe Term.State, goals, root }

def pause (root : MVarId) (before : Array PrintedGoal) : TacticM Paused := do
  pauseWith root (← printGoals (← getUnsolvedGoals) before)

/-- Go on from the pause, which stays as it is. -/
def Paused.run (state : Paused) (action : TacticM α) (cancel : IO.CancelToken) : RequestM α := do
  let context := { state.coreContext with cancelTk? := some cancel, initHeartbeats := ← IO.getNumHeartbeats }
  let run := action { elaborator := .anonymous } |>.run' { goals := state.goals.toList.map (·.goal) }
    |>.run' state.termContext state.term |>.run' state.metaContext state.metaState |>.run' context state.core
  match ← run.toBaseIO with
  | .ok result => return result
  | .error error => fail "error" (← error.toMessageData.toString)

def Paused.parse (state : Paused) (parser : Parser.Parser) (input : Parser.InputContext) (text : String) :
    Parser.ParserState :=
  let { options, currNamespace, openDecls, .. } := state.coreContext
  let env := state.core.env
  (Parser.andthenFn Parser.whitespace parser.fn).run input { env, options, currNamespace, openDecls }
    (Parser.getTokenTable env) (Parser.mkParserState text)

/-- Where the tactics are in what a model wrote: in the proof if it restates a theorem, and if it goes on to the end
of the proof, only the `first`. -/
def findTactics (state : Paused) (text : String) (first : Bool) : IO (Option StepSource) := do
  if first then
    -- The model may have been stopped inside a comment.
    return [text, text ++ "\n-/"].findSome? fun text =>
      let tactic := Parser.withPosition (Parser.categoryParser `tactic 0)
      let result := state.parse tactic (inputOf text "tactic") text
      if result.allErrors.isEmpty then some { range := byteRange result.stxStack.back } else none
  let { options, currNamespace, openDecls, .. } := state.coreContext
  let input := inputOf text "tactic"
  let commands := Command.mkState state.core.env
  let scopes := [{ header := "", opts := options, currNamespace, openDecls }]
  let start := Place.parse input (← Parser.parseHeader input).2.1 { commands with scopes }
  let declarations := (#[start] ++ start.following).filterMap fun place =>
    if place.parses then declarationOf? place.command else none
  return declarations.back?.bind fun declaration => do
    let (first, last) := (← declaration.steps[0]?, ← declaration.steps.back?)
    return { first with range := (first.range.1, last.range.2) }

def parseWhole (state : Paused) (input : Parser.InputContext) (text : String) (parser : Parser.Parser) : RequestM Syntax := do
  let result := state.parse parser input text
  if !result.allErrors.isEmpty then
    fail "syntax" (result.toErrorMsg input)
  if result.pos.byteIdx < text.utf8ByteSize then
    fail "syntax" ((result.mkError "a tactic, or the end of the text").toErrorMsg input)
  if result.stxStack.back.getPos?.isNone then
    fail "syntax" "expected a tactic"
  return result.stxStack.back

/-- A warning or a suggestion, and the bytes of the tactic that it is about. -/
structure Remark where
  is_warning : Bool
  text : String
  range : Nat × Nat
  deriving ToJson

def rangeOf (message : Message) (fileMap : FileMap) : Nat × Nat :=
  ((fileMap.ofPosition message.pos).byteIdx, (fileMap.ofPosition (message.endPos.getD message.pos)).byteIdx)

def remarksOf (log : MessageLog) (fileMap : FileMap) : IO (Array Remark) :=
  (log.toList.filter (!·.data.hasTag (· == `trace)) |>.take 32).toArray.mapM fun message => do
    return { is_warning := message.severity matches .warning, text := ← message.data.toString, range := rangeOf message fileMap }

def Paused.reading (state : Paused) (input : Parser.InputContext) (tactic : Syntax) : Paused :=
  { state with coreContext := { state.coreContext with fileMap := input.fileMap, ref := tactic } }

/-- With `isOurs`, the text is no user's and no model's, and may run code. -/
def runTactic (state : Paused) (text : String) (cancel : IO.CancelToken) (isOurs := false) :
    RequestM (Paused × Array Remark) := do
  let input := inputOf text "tactic"
  let tactic ← parseWhole state input text Parser.Tactic.tacticSeq
  unless isOurs do refuseCode tactic
  let goals := state.goals.toList.map (·.goal)
  let step : TacticM (Option (Paused × Array Remark)) := do
    let log ← runStrictly tactic
    -- The final check would catch this too, but only after a search has spent its budget below here.
    if ← goals.anyM fun goal => return (← instantiateMVars (.mvar goal)).hasSorry then
      return none
    return some (← pause state.root state.goals, ← remarksOf log input.fileMap)
  (← (state.reading input tactic).run step cancel).getDM (fail "unsound" "the tactic leaves a `sorry` in the proof")

end HierPeft
