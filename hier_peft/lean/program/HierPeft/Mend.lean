import HierPeft.Draft
import HierPeft.Fill
import HierPeft.Names
/-! A command with errors: pausing at one of its proofs, and checking it once they are mended. -/
open Lean Elab Tactic

namespace HierPeft

/-- The proof keeps all its goals, and its own theorem for recursion. A goal that the proof helps to state is no
proposition yet. -/
def brokenTactic : Tactic := fun _ => do
  let goals ← getUnsolvedGoals
  let isProof (goal : MVarId) := goal.withContext do
    let type ← instantiateMVars (← goal.getType)
    return !type.hasExprMVar && !type.hasSyntheticSorry && (← Meta.isProp type)
  if (← paused.get).isNone && !goals.isEmpty then
    paused.set (some (← pause (goals.headD default) #[], ← goals.allM (isProof ·)))
  goals.forM (admitGoal ·)
  setGoals []

initialize tacticElabAttribute.addBuiltin `HierPeft.broken ``brokenTactic brokenTactic

def withoutProofs (place : Place) (afters : Array Nat) : RequestM Syntax :=
  withProofsReplaced place.state.env afters (mkNode `HierPeft.broken #[]) place.command

/-- The state at the proof that follows a position, and the errors that the command has without that proof. -/
def poseBroken (place : Place) (after : Nat) (cancel : IO.CancelToken) : RequestM (Paused × Array Fault) := do
  paused.set none
  let left ← place.elaborate (← withoutProofs place #[after]) cancel
  let some (state, true) ← paused.swap none | fail "not_theorem" "this is not the proof of a proposition"
  return (state, ← faultsOf left.messages place.input.fileMap)

/-- As `holesUnder` names them. An instance or a `mutual` block has no name in its syntax. -/
def declaredBy (place : Place) (after : Command.State) : Array String :=
  (distinct ((addedConstants place.state.env after.env).toArray.map (ownerOf ·.1))).map toString

partial def countOf (wanted : Syntax → Bool) (stx : Syntax) : Nat :=
  stx.getArgs.foldl (· + countOf wanted ·) (if wanted stx then 1 else 0)

/-- Only the proofs differ. They get no further `sorry`, and nothing that runs code unless they had it. -/
def requireOnlyProofsChanged (old new : Place) (olds news : Array Nat) (trustsCompiler : Bool) : RequestM Unit := do
  unless shapeOf (← withoutProofs old olds) == shapeOf (← withoutProofs new news) do
    fail "syntax" "the change alters how the text around the proof is read"
  if countOf isHole new.command > countOf isHole old.command then
    fail "unsound" "the proof has a `sorry` of its own"
  let isNew (what : String) := (old.command.find? (refusal? · == some what)).isNone && !(trustsCompiler && what == "bv_decide")
  (new.command.find? fun stx => (refusal? stx).any isNew).forM refuseCode

/-- The project's constants that a command may cite. Lean stops at an error, so its words must stand for the rest. -/
def namedBy (command : Syntax) (env : Environment) : Array Name :=
  let words := (leavesOf command).foldl (init := ({} : Std.HashSet String)) fun words leaf =>
    leaf.getId.components.foldl (·.insert <| lastPart ·) words
  env.constants.fold (init := #[]) fun found name _ =>
    if words.contains (lastPart name) && isOwn env name then found.push name else found

structure Mended where
  passed : Passed
  /-- The declarations with a `sorry` that it rests on, and those among them that the broken command did not. -/
  holes : Array String := #[]
  newHoles : Array String := #[]

/-- `new` is the command after `old`, with other proofs after `news` in place of those after `olds`, and has left
`after`. `broken` is what the old one left. It may need no axiom that the old one did not. -/
def checkMended (old new : Place) (olds news : Array Nat) (broken after : Command.State) (trustsCompiler : Bool)
    (cancel : IO.CancelToken) : RequestM Mended := do
  requireOnlyProofsChanged old new olds news trustsCompiler
  let start := old.state.env
  -- After an error, Lean may have declared nothing.
  let posed ← old.elaborate (nameExample (← withoutProofs old olds)) cancel
  paused.set none
  let added := addedConstants start after.env
  let passed ← gateOnCommand start posed.env after.env
  if passed.furtherAxioms.isEmpty then return { passed }
  let cited := (addedConstants start broken.env).toArray.map (·.1) ++ namedBy old.command start
  let known ← nonStandardAxioms broken.env cited
  let runsCode := trustsCompiler || (firstRefusal? old.command).isSome
  let isNew (name : Name) := name != ``sorryAx && !known.contains name && !(runsCode && isCompilersAxiom name)
  if let some used := passed.furtherAxioms.find? isNew then
    fail "unsound" s!"the proof depends on the axiom {used}, which the old one does not"
  let (holes, oldHoles) := (← holesUnder after.env (added.toArray.map (·.1)), ← holesUnder broken.env cited)
  return { passed, holes, newHoles := holes.filter (!oldHoles.contains ·) }

end HierPeft
