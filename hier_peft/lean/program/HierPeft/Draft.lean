import HierPeft.Holes
import HierPeft.Tree
/-!
Running a draft, which is a proof that may have wrong parts, up to its first error.

A block is a sequence of tactics that must close its goals, as after `by`, a bullet or `=>`. Lean pauses before each
step of a block and at its end, so that a changed draft can be tried from the middle.
-/
open Lean Elab Tactic

namespace HierPeft

structure Draft where
  /-- Tactics, or a whole command. -/
  text : String
  is_command : Bool
  is_trusted : Bool
  /-- Where the proof to run is. -/
  after : Nat
  /-- How many of its steps the state is past. -/
  skipped : Nat
  /-- If given, only the steps that start before this byte are run, and may leave goals. -/
  «until» : Option Nat
  deriving FromJson

def Draft.parse (draft : Draft) (state : Paused) : RequestM Syntax :=
  parseWhole state (inputOf draft.text "draft") draft.text <|
    if draft.is_command then Parser.withPosition Parser.commandParser else Parser.Tactic.tacticSeq

/-- The state before a step of the block that starts at the byte `block`. -/
structure Mark where
  block : Nat
  step : Nat
  state : Paused

initialize marks : IO.Ref (Array Mark) ← IO.mkRef #[]

def markTactic : Tactic := fun stx => do
  unless (← Core.getMessageLog).hasErrors do
    let goals ← getUnsolvedGoals
    -- Few of these states are ever asked for, and printing is slow.
    let state ← pauseWith (goals.headD default) (goals.toArray.map ({ goal := ·, tag := .anonymous, text := "", settled := false }))
    marks.modify (·.push { block := stx[0].toNat, step := stx[1].toNat, state })

initialize tacticElabAttribute.addBuiltin `HierPeft.mark ``markTactic markTactic

/-- Whether a sequence that is this part of `parent` is a block. What follows `open … in` goes on with the block above. -/
def opensBlock (parent : Syntax) (index : Nat) (endsBlock : Bool) : Bool :=
  let before := if parent[index - 1].isAtom then parent[index - 1].getAtomVal else parent[index - 1][0].getAtomVal
  ["by", "·", "."].contains before || endsBlock && ["in", "classical"].contains before ||
    ["=>", "↦"].contains before && !["case'", "on_goal", "tactic", "tactic'"].contains parent[0].getAtomVal

mutual

partial def markedBlock (sequence : Syntax) (skipped := 0) (limit? : Option Nat := none) : Syntax :=
  let mark (step : Nat) : Syntax := mkNode `HierPeft.mark (#[(byteRange sequence).1, step].map fun number => (Syntax.mkNumLit (toString number)).raw)
  let steps := (tacticsOf sequence).filter fun step => limit?.all ((byteRange step).1 < ·)
  let marked := steps.mapIdx fun index step => #[mark index, withMarks (index + 1 == steps.size) step]
  let all := ((marked.extract skipped steps.size).flatten.push (mark steps.size))
  asSequence (mkSepArray all mkNullNode)

/-- Other sequences get none: what fails after `first` or `try` is no error. -/
partial def withMarks (endsBlock : Bool) (stx : Syntax) : Syntax :=
  if stx.isQuot then stx else stx.modifyArgs <| Array.mapIdx fun index part =>
    if !isSequence part then withMarks false part
    else if opensBlock stx index endsBlock && part.getPos?.isSome then markedBlock part else part

end

/-- A term is run as a block of one step, which goes by the term's own position. -/
def asBlock (proof : Syntax) : Syntax :=
  if isSequence proof then proof
  else if proof.isOfKind ``Parser.Term.byTactic && proof[1].getPos?.isSome then proof[1]
  else asSequence #[mkNode ``Parser.Tactic.exact #[mkAtomFrom proof "exact", proof]]

structure Fault where
  range : Nat × Nat
  message : String
  deriving ToJson

def faultsOf (log : MessageLog) (fileMap : FileMap) : IO (Array Fault) :=
  (log.toList.filter (·.severity matches .error) |>.take 50).toArray.mapM fun error =>
    return { range := rangeOf error fileMap, message := ← error.data.toString }

/-- What became of the draft, and the states of its holes' visits followed by those of its marks. -/
def runDraft (state : Paused) (draft : Draft) (cancel : IO.CancelToken) : RequestM (Json × Array (Option Paused)) := do
  let (input, env) := (inputOf draft.text "draft", state.core.env)
  let whole ← draft.parse state
  unless draft.is_trusted do refuseCode whole
  let proof ← proofAfter env draft.after whole
  let run : TacticM MessageLog := do
    tryCatchRuntimeEx
      (withCurrHeartbeats <| Term.withoutErrToSorry <| withoutRecover do
        evalTactic (pausingAtHoles (markedBlock (asBlock proof) draft.skipped draft.until))
        if draft.until.isNone then done)
      logException
    Core.getMessageLog
  let earlier ← visits.swap #[]
  try
    let log ← (state.reading input proof).run run cancel
    let (visited, marked) := (← visits.get, ← marks.get)
    let reply := (describeHoles input.fileMap proof visited).mergeObj <| json% {
      fault: $((← faultsOf log input.fileMap)[0]?), remarks: $(← remarksOf log input.fileMap),
      marks: $(marked.map fun mark => #[mark.block, mark.step, mark.state.goals.size]) }
    return (reply, visited.map (·.state?) ++ marked.map (some ·.state))
  finally
    visits.set earlier
    marks.set #[]

end HierPeft
