import HierPeft.Gate
import HierPeft.Step
/-! Posing: pausing a proof at its start, and asking Lean whether what it declares is a theorem. -/
open Lean Elab Tactic

namespace HierPeft

/-- The first pause, and whether its goal is a proposition. -/
initialize paused : IO.Ref (Option (Paused × Bool)) ← IO.mkRef none

/-- A pause with a copy of `goal` alone, and whether that is a proposition.

Lean offers the theorem itself as a hidden local, for recursion. A search must not cite it, unless `mayRecurse`. -/
def pauseAt (goal : MVarId) (mayRecurse := false) : TacticM (Paused × Bool) := do
  let declaration ← goal.getDecl
  let locals := declaration.lctx.foldl (init := declaration.lctx) fun locals entry =>
    if entry.isAuxDecl && !mayRecurse then locals.erase entry.fvarId else locals
  let instances := declaration.localInstances.filter (locals.contains ·.fvar.fvarId!)
  let fresh ← Meta.mkFreshExprMVarAt locals instances declaration.type .syntheticOpaque declaration.userName
  setGoals [fresh.mvarId!]
  fresh.mvarId!.withContext do
    return (← pause fresh.mvarId! #[], ← Meta.isProp (← instantiateMVars declaration.type))

/-- Stands in for a proof. Pausing from inside gives the proof's own variables, options and open namespaces,
in an environment that does not hold the theorem yet. -/
def pauseTactic : Tactic := fun _ => do
  let goal ← getMainGoal
  if (← paused.get).isNone then
    paused.set (some (← pauseAt goal))
  -- An `example` or a definition takes only the `variable`s that its proof uses. What is posed has them all.
  admitGoal (← goal.revert (← goal.getDecl).lctx.getFVarIds (preserveOrder := true) (clearAuxDeclsInsteadOfRevert := true)).2
  setGoals []

initialize tacticElabAttribute.addBuiltin `HierPeft.pause ``pauseTactic pauseTactic

def pauseIn (place : Place) (block : Nat) (cancel : IO.CancelToken) : RequestM (Option (Paused × Bool) × Command.State) := do
  let some declaration := declarationOf? place.command | fail "syntax" "expected a theorem"
  paused.set none
  let wrapped := wrapBlocks place.command ((declaration.blocks ++ declaration.terms).filter (·.1 == block)) `HierPeft.pause
  let after ← place.elaborate (nameExample wrapped) cancel
  return (← paused.swap none, after)

/-- The state at the start of a `by` block that is nested in the proof after `place`. -/
def poseBlock (place : Place) (block : Nat) (cancel : IO.CancelToken) : RequestM Paused := do
  let (found?, after) ← pauseIn place block cancel
  if let some (state, _) := found? then return state
  failOnErrors "error" after.messages
  fail "error" s!"the proof has no tactic block {block}"

structure Posed where
  /-- Before the theorem, whose proof is `by sorry`. -/
  place : Place
  state : Paused
  /-- The theorem as Lean elaborated it. -/
  info : ConstantInfo
  /-- Its type without the constants that posing it added, to whose names an answer could give another meaning. -/
  type : Expr

/-- No proof of a statement about a `sorry` can pass the axiom check. -/
def requireNoSorry (env : Environment) (statement : Expr) : RequestM Unit := do
  for name in statement.getUsedConstants do
    if name == ``sorryAx then
      fail "rests_on_sorry" "its statement has a `sorry` in it"
    -- The large libraries have none, and older versions of Lean would walk all through them.
    unless isOwn env name do continue
    if (← axiomsOf env name).contains ``sorryAx then
      fail "rests_on_sorry" s!"its statement rests on `{userName name}`, a definition with a `sorry`"

/-- The declaration after `place`, whose proof is `by sorry`, as a theorem to prove. -/
def pose (place : Place) (cancel : IO.CancelToken) : RequestM Posed := do
  let (found?, after) ← pauseIn place 0 cancel
  let keyword := keywordOf place.command
  -- After an error the type says nothing, unless it is a definition that leaves its type to its value.
  if found?.any (!·.2) && (keyword == "def" || keyword == "abbrev" || !after.messages.hasErrors) then
    fail "not_theorem" s!"this `{keyword}` is not a theorem: its type is not a proposition"
  failOnErrors "error" after.messages
  let some (state, _) := found? | fail "not_theorem" s!"this `{keyword}` is not a theorem: Lean runs no proof for it"
  let some info := state.termContext.declName?.bind after.env.constants.find?
    | fail "not_theorem" s!"this `{keyword}` is not a theorem: it declares nothing"
  requireNoSorry after.env info.type
  return { place, state, info, type := writtenOut (addedConstants place.state.env after.env).get? info.type }

end HierPeft
