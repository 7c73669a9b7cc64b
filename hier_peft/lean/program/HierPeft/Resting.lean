import HierPeft.Kernel
/-! Naming the declarations whose holes a proof rests on. -/
open Lean

namespace HierPeft

/-- The name of an `example` says where it stands, which filling changes. -/
def lastingName (name : Name) : Name :=
  name.components.foldl (init := .anonymous) fun all part =>
    all ++ if part.toString.startsWith "hier_peft_example_" then `example else part

/-- Those that have a `sorry` themselves, among `constants` and all that these cite. -/
def holesUnder (env : Environment) (constants : Array Name) : IO (Array String) := do
  let mut (waiting, seen, found) := (constants, ({} : NameSet), #[])
  while !waiting.isEmpty do
    let name := waiting.back!
    waiting := waiting.pop
    -- The large libraries have none, and older versions of Lean would walk all through them.
    if seen.contains name || !isOwn env name then continue
    seen := seen.insert name
    let some info := env.find? name | continue
    unless (← axiomsOf env name).contains ``sorryAx do continue
    let cited := info.type.getUsedConstants ++ ((valueOf? info).map (·.getUsedConstants)).getD #[]
    -- A `module` does not see the proofs that it imports.
    if cited.contains ``sorryAx || info matches .axiomInfo _ then found := found.push (lastingName (ownerOf name))
    waiting := waiting ++ cited
    if let .inductInfo type := info then waiting := waiting ++ type.ctors.toArray
  return ((distinct found).map toString).qsort (· < ·)

/-- Those of a goal's proof that its statement does not rest on anyway. -/
def holesCitedBy (goal : MVarId) : MetaM (Array String) := do
  let cited ← holesUnder (← getEnv) (← instantiateMVars (.mvar goal)).getUsedConstants
  let stated ← if cited.isEmpty then pure #[] else holesUnder (← getEnv) (← constantsOf goal)
  return cited.filter (!stated.contains ·)

/-- A theorem of a `mutual` block may cite itself only for something that its proof has taken apart. -/
def requireNoCircle (goal : MVarId) : Elab.TermElabM Unit := goal.withContext do
  let some name ← Elab.Term.getDeclName? | return
  let some own := (← getLCtx).findDecl? fun entry =>
    if entry.isAuxDecl && entry.userName.isSuffixOf (userName name) then some entry else none | return
  let arity := (← instantiateMVars own.type).getForallArity
  let isCircle (e : Expr) := e.getAppFn == own.toExpr && e.getAppNumArgs == arity && !e.getAppArgs.any (·.isBVar)
  let proof ← Core.transform (← instantiateMVars (.mvar goal)) (post := fun e => pure (.done e.consumeMData.headBeta))
  if (proof.find? isCircle).isSome then throwError "the proof cites its own theorem"

end HierPeft
