import HierPeft.Pose
/-! Finding a command's holes, and pausing at each where it stands. -/
open Lean Elab Tactic

namespace HierPeft

structure Hole where
  range : Nat × Nat
  isTerm : Bool
  /-- It is a tactic in the column of its sequence, so further lines in that column are further tactics. -/
  isAligned : Bool
  deriving ToJson

/-- One time that Lean ran a hole. Under `<;>` or `all_goals` there are several. A hole for data has no `state?`. -/
structure Visit where
  start : Nat
  state? : Option Paused
  hasOtherGoals : Bool := false

initialize visits : IO.Ref (Array Visit) ← IO.mkRef #[]

/-- A quotation only talks about a `sorry`. -/
partial def holesOf (fileMap : FileMap) (stx : Syntax) (found : Array Hole := #[]) (column? : Option Nat := none) : Array Hole :=
  let columnOf (stx : Syntax) := stx.getPos?.map (fileMap.toPosition · |>.column)
  if isHole stx then
    found.push { range := byteRange stx, isTerm := isTermHole stx, isAligned := column? == columnOf stx }
  else if stx.isQuot then found
  else if stx.isOfKind ``Parser.Tactic.tacticSeq then
    let tactics := tacticsOf stx
    let column? := tactics[0]?.bind columnOf
    tactics.foldl (fun found tactic => holesOf fileMap tactic found column?) found
  else if stx.isOfKind choiceKind then holesOf fileMap stx[0] found
  else stx.getArgs.foldl (fun found part => holesOf fileMap part found) found

def holeTactic : Tactic := fun stx => do
  let goal ← getMainGoal
  let others := (← getUnsolvedGoals).drop 1
  let inBlock ← goal.withContext <| (← goal.getDecl).lctx.foldlM (init := 0) fun count entry =>
    return if entry.isAuxDecl && (← Meta.isProp entry.type) then count + 1 else count
  -- Theorems of one `mutual` block need each other. Lean checks their termination when the proof is written in.
  let (state, isProposition) ← pauseAt goal (mayRecurse := inBlock > 1)
  let state? := if isProposition then some state else none
  visits.modify (·.push { start := (byteRange stx[0]).1, state?, hasOtherGoals := !others.isEmpty })
  admitGoal goal
  setGoals others

/-- A proof is put off as `by` would put it off. Data stays a `sorry`, on which the types around it may depend. -/
def holeTerm : Term.TermElab := fun stx expected? => do
  Term.tryPostponeIfNoneOrMVar expected?
  if ← (expected?.mapM Meta.isProp <&> (·.getD false) : MetaM Bool) then
    let block := mkNode ``Parser.Term.byTactic #[mkAtomFrom stx[0] "by", asSequence #[mkNode `HierPeft.hole #[stx[0]]]]
    Term.elabTerm block expected?
  else
    visits.modify (·.push { start := (byteRange stx[0]).1, state? := none })
    Term.elabTerm stx[0] expected?

initialize tacticElabAttribute.addBuiltin `HierPeft.hole ``holeTactic holeTactic
initialize Term.termElabAttribute.addBuiltin `HierPeft.termHole ``holeTerm holeTerm

def pausingAtHoles (stx : Syntax) : Syntax :=
  stx.replaceM (m := Id) fun stx =>
    if stx.isQuot then some stx else if !isHole stx then none
    else some (mkNode (if isTermHole stx then `HierPeft.termHole else `HierPeft.hole) #[stx])

def describeHoles (fileMap : FileMap) (stx : Syntax) (visited : Array Visit) : Json :=
  let described := visited.map fun visit => json% {
    start: $(visit.start), goals: $(visit.state?.map (·.goals.map (·.text))), has_other_goals: $(visit.hasOtherGoals),
    owner: $((visit.state?.bind (·.termContext.declName?)).map (toString ∘ ownerOf)) }
  json% { holes: $(holesOf fileMap stx), visits: $described }

/-- The holes of the command after `place`, and each visit. The visits' states stay in `visits` until the next call. -/
def findHoles (place : Place) (cancel : IO.CancelToken) : RequestM Json := do
  visits.set #[]
  discard <| place.elaborate (pausingAtHoles place.command) cancel
  return describeHoles place.input.fileMap place.command (← visits.get)

end HierPeft
