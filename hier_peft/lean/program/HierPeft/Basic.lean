import HierPeft.Goals
/-! What every request shares: failures, messages, and goals as text. -/
open Lean Elab

namespace HierPeft

/-- A stretch of `code`, counted as in Lean's messages, and the goals that are open there. -/
structure Site where
  code : String
  (line column end_line end_column : Nat)
  goals : Array String
  deriving ToJson

/-- A request that did not succeed. The client tells failures apart by `kind`. -/
structure Failure where
  kind : String
  message : String
  site : Option Site := none

abbrev RequestM := ExceptT Failure IO

def fail (kind message : String) : RequestM α :=
  ExceptT.mk (pure (.error { kind, message }))

/-- Only errors are rendered, and only the first few: a trace can run to megabytes. -/
def errorsOf (log : MessageLog) : IO (Array (Nat × String)) := do
  let errors := log.toList.filter (·.severity matches .error) |>.take 3
  errors.toArray.mapM fun error => return (error.pos.line, ← error.data.toString)

def failOnErrors (kind : String) (log : MessageLog) : RequestM Unit := do
  if let some (_, message) := (← errorsOf log)[0]? then
    fail kind message

/-- The first byte of a piece of syntax, and the byte after its last. -/
def byteRange (stx : Syntax) : Nat × Nat :=
  ((stx.getPos?.map (·.byteIdx)).getD 0, (stx.getTailPos?.map (·.byteIdx)).getD 0)

def textBetween (text : String) (start stop : Nat) : String :=
  String.fromUTF8! (text.toUTF8.extract start stop)

structure PrintedGoal where
  goal : MVarId
  tag : Name
  text : String
  /-- No metavariable occurs in the goal, so solving another goal cannot change its text. -/
  settled : Bool

def isSettled (goal : MVarId) : MetaM Bool := do
  let declaration ← goal.getDecl
  let isOpen (e : Expr) : MetaM Bool := return (← instantiateMVars e).hasMVar
  let openLocal ← declaration.lctx.anyM fun entry => isOpen entry.type <||> (entry.value?.mapM isOpen <&> (·.getD false))
  return !openLocal && !(← isOpen declaration.type)

/-- Printing costs more than most tactics, so goals that only waited keep the text that they had `before`. -/
def printGoals (goals : List MVarId) (before : Array PrintedGoal) : MetaM (Array PrintedGoal) :=
  withCurrHeartbeats <| goals.toArray.mapM fun goal => do
    let tag ← goal.getTag
    if let some known := before.find? fun known => known.settled && known.goal == goal && known.tag == tag then
      return known
    let text ← goalText goal
    -- A tactic may change the first goal in place.
    return { goal, tag, text, settled := goals.head? != some goal && (← isSettled goal) }

/-- Run a tactic so that every error is an exception. With Lean's error recovery, `exact foo` closes any goal.
Returns what else it said. -/
def runStrictly (tactic : Syntax) : Tactic.TacticM MessageLog := do
  let earlier ← Core.getMessageLog
  Core.setMessageLog {}
  try
    withCurrHeartbeats <| Term.withoutErrToSorry <| Tactic.withoutRecover <| Tactic.evalTactic tactic
    Tactic.pruneSolvedGoals
    Core.getMessageLog
  finally
    let log ← Core.getMessageLog
    Core.setMessageLog earlier
    if let some error := log.toList.find? (·.severity matches .error) then
      throw (.error tactic error.data)

end HierPeft
