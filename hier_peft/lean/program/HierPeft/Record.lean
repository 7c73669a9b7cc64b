import HierPeft.Outline
/-!
Recording a proof's steps as a search would take them.

`·`, `case` and the branches of `cases … with` hide the other goals from the tactics inside. A search has no such
brackets, so the proof is run without them: each tactic on the list of all open goals. Where that changes what the
proof does (`all_goals` inside `·`, say), the bracket is run whole, as one step. So it is with `classical` and
`open … in`, which are put before only those of their tactics that fail without them.
-/
open Lean Elab Tactic

namespace HierPeft

structure RecordedStep extends StepSource where
  goals : Array String
  /-- Of the first goal. -/
  mentions : Array String
  /-- The state does not show the theorem itself, so a step that cites it cannot be learnt or run from the state. -/
  is_recursive : Bool
  deriving ToJson

structure RecordedBlock where
  number : Nat
  steps : Array RecordedStep
  /-- Why the block is no training data, if it is not. -/
  flaw : Option String
  deriving ToJson

initialize recorded : IO.Ref (Array RecordedBlock) ← IO.mkRef #[]

structure Progress where
  steps : Array RecordedStep := #[]
  printed : Array PrintedGoal := #[]
  /-- The `classical`s and the like around the next step, innermost first. Each ends in its sequence of tactics. -/
  scopes : List Syntax := []

/-- The tactic sequences in the arms of `cases … with`, `match` or `if`. -/
partial def armsOf (tactic : Syntax) : Array Syntax :=
  let branching := [`induction, `cases, `funInduction, `funCases, `match, `tacDepIfThenElse, `tacIfThenElse]
  if branching.any (`Lean.Parser.Tactic ++ · == tactic.getKind) then collect #[] tactic else #[]
where
  collect (found : Array Syntax) (stx : Syntax) : Array Syntax :=
    if stx.isOfKind ``Parser.Tactic.tacticSeq then found.push stx
    else if stx.isOfKind ``Parser.Term.byTactic then found
    else stx.getArgs.foldl collect found

def stillOpen (goals : List MVarId) : TacticM (List MVarId) :=
  goals.filterM (not <$> ·.isAssigned)

/-- Whether a proof, as far as it has got, uses one of these locals. -/
partial def usesAny (locals : Array FVarId) (goal : MVarId) : MetaM Bool := do
  let proof ← instantiateMVars (.mvar goal)
  pure (proof.hasAnyFVar locals.contains) <||> (proof.collectMVars {}).result.anyM fun later => do
    let some delayed ← getDelayedMVarAssignment? later | return false
    usesAny locals delayed.mvarIdPending

/-- After a tactic has run on `goal`. `simp` may be given the theorem and not use it, and `h.name` may mean another. -/
def citesItself (tactic : Syntax) (goal : MVarId) : MetaM Bool := goal.withContext do
  let own := (← getLCtx).foldl (init := #[]) fun own entry => if entry.isAuxDecl then own.push entry else own
  let words := own.toList.filterMap (·.userName.eraseMacroScopes.components.getLast?.map toString)
  unless mentions tactic words do return false
  let locals := own.map (·.fvarId)
  for part in tactic.topDown do
    if part.isIdent then
      if let some (.fvar found, _) ← resolveLocalName part.getId then
        if locals.contains found then return true
  usesAny locals goal

/-- Run a tactic by itself or else in its `scopes`. Returns the text that must then stand before it. -/
def runInScopes (tactic : Syntax) (scopes : List Syntax) : TacticM String := do
  if scopes.isEmpty then discard (runStrictly tactic); return ""
  try discard (runStrictly tactic); return "" catch _ =>
    discard <| runStrictly (scopes.foldl (fun inner scope => scope.setArg (scope.getNumArgs - 1) (asSequence #[inner])) tactic)
    let source := (← getFileMap).source
    return String.join <| scopes.reverse.map fun scope =>
      let (start, stop) := byteRange (mkNullNode scope.getArgs.pop)
      textBetween source start stop ++ " "

/-- Run one step, which must leave the goals that are `waiting` for later brackets at the end of the list. -/
def takeStep (tactic : Syntax) (source : StepSource) (waiting : List MVarId) (progress : Progress) : TacticM Progress := do
  let goals ← getUnsolvedGoals
  let printed ← printGoals goals progress.printed
  let mentions ← (goals.head?.mapM (mentionsOf ·) : MetaM _)
  let lead ← runInScopes tactic progress.scopes
  -- Unification may fill in a waiting witness, but only a tactic such as `all_goals` touches a waiting proposition.
  let touched ← waiting.anyM fun goal => goal.isAssigned <&&> goal.withContext do Meta.isProp (← goal.getType)
  if touched || !(← stillOpen waiting).isSuffixOf (← getGoals) then
    throwError "the step reaches outside its bracket"
  -- `done` and `skip` may run on no goals at all.
  let some mentions := mentions | return { progress with printed }
  let step := { source with
    lead := lead ++ source.lead, goals := printed.map (·.text), mentions, is_recursive := ← goals.anyM (citesItself tactic ·) }
  return { progress with steps := progress.steps.push step, printed }

mutual

partial def runSequence (sequence : Syntax) (waiting : List MVarId) (progress : Progress) : TacticM Progress :=
  (tacticsOf sequence).foldlM (init := progress) fun progress tactic => do
    let waiting ← stillOpen waiting
    let whole := takeStep tactic { range := byteRange tactic } waiting progress
    let flat? ← try runUnbracketed? tactic waiting progress catch _ => pure none
    flat?.getDM whole

/-- Close the first goal with `sequence`, after giving its last unnamed locals these `names`. -/
partial def closeFirst (sequence : Syntax) (names : Array Syntax) (progress : Progress) : TacticM Progress := do
  let others := (← getUnsolvedGoals).drop 1
  let progress ← if names.isEmpty then pure progress else
    let rename := mkNode ``Parser.Tactic.renameI #[mkAtom "rename_i", mkNullNode names]
    takeStep rename { lead := "rename_i ", range := byteRange (mkNullNode names) } others progress
  let progress ← runSequence sequence others progress
  unless (← getUnsolvedGoals) == (← stillOpen others) do
    throwError "the bracket leaves its goal open"
  return progress

partial def runUnbracketed? (tactic : Syntax) (waiting : List MVarId) (progress : Progress) : TacticM (Option Progress) := do
  match tactic with
  | `(tactic| · $sequence:tacticSeq) => closeFirst sequence #[] progress
  | `(tactic| next $names* => $sequence:tacticSeq) => closeFirst sequence names progress
  | `(tactic| case $tag:ident $names* => $sequence:tacticSeq) =>
    unless tag.getId.isSuffixOf (← getMainTag).eraseMacroScopes do return none
    closeFirst sequence names progress
  | _ =>
    if [`classical, `open, `set_option].any (`Lean.Parser.Tactic ++ · == tactic.getKind) then
      let inside ← runSequence tactic.getArgs.back! waiting { progress with scopes := tactic :: progress.scopes }
      return some { inside with scopes := progress.scopes }
    let arms := armsOf tactic
    if arms.isEmpty then return none
    let others := (← getUnsolvedGoals).drop 1
    let holes := arms.map byteRange
    let hole ← `(?_)
    let head ← tactic.replaceM fun stx =>
      return if stx.isOfKind ``Parser.Tactic.tacticSeq && holes.contains (byteRange stx) then some hole.raw else none
    let progress ← takeStep head { range := byteRange tactic, holes } waiting progress
    unless (← getGoals).length == arms.size + others.length do
      throwError "arms and goals do not pair up"
    some <$> arms.foldlM (init := progress) fun progress arm => closeFirst arm #[] progress

end

def recordTactic : Tactic := fun stx => do
  let (number, isTerm) := (stx[0].toNat, !stx[1].isOfKind ``Parser.Tactic.tacticSeq)
  let goal ← getMainGoal
  let start ← Tactic.saveState
  let (steps, flaw) ←
    try
      let progress ←
        if isTerm then takeStep (← `(tactic| exact $(⟨stx[1]⟩))) { lead := "exact ", range := byteRange stx[1] } [] {}
        else runSequence stx[1] [] {}
      unless (← getUnsolvedGoals).isEmpty do throwError "goals remain"
      pure (progress.steps, if (← instantiateMVars (.mvar goal)).hasSorry then some "sorry" else none)
    catch _ =>
      -- Run as written, it gives Lean's own error message.
      unless isTerm do evalTactic stx[1]
      pure (#[], some "failed")
  if isTerm then start.restore; admitGoal goal
  -- A block inside `<;>` or `first` runs several times. Its first success stands for all.
  recorded.modify fun blocks =>
    if blocks.any fun block => block.number == number && block.flaw != some "failed" then blocks
    else (blocks.filter (·.number != number)).push { number, steps, flaw }

initialize tacticElabAttribute.addBuiltin `HierPeft.record ``recordTactic recordTactic

/-- Elaborate the command after `place`, and record the steps of its blocks. -/
def record (place : Place) (cancel : IO.CancelToken) : RequestM (Command.State × Array RecordedBlock) := do
  recorded.set #[]
  let (blocks, terms) := (declarationOf? place.command).map (fun found => (found.blocks, found.terms)) |>.getD (#[], #[])
  let after ← place.elaborate (wrapBlocks place.command blocks `HierPeft.record) cancel
  -- On a copy, since `dsimp` can use a theorem whose proof is `rfl`, and not one whose proof is `by exact rfl`.
  unless terms.isEmpty || after.messages.hasErrors do
    discard <| place.elaborate (wrapBlocks place.command terms `HierPeft.record) cancel
  return (after, ← recorded.swap #[])

end HierPeft
