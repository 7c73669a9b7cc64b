import Lean
/-! How a goal is described, in data and in searches alike. The editor's tactic gets a copy of this namespace. -/
open Lean Elab

namespace HierPeft

/-- By default Lean prints `⋯` for all of a term past its 5,000th part. -/
def printingInFull (options : Options) : Options :=
  (options.insert `pp.maxSteps (.ofNat 1000000)).setBool `pp.deepTerms true

def goalText (goal : MVarId) : MetaM String :=
  return (← withOptions printingInFull (Meta.ppGoal goal)).pretty (width := 100)

def distinct (names : Array Name) : Array Name :=
  (names.foldl (init := (#[], ({} : NameSet))) fun (kept, seen) name =>
    if seen.contains name then (kept, seen) else (kept.push name, seen.insert name)).1

/-- The constants of the conclusion, and then those of the locals, the last first. -/
def constantsOf (goal : MVarId) : MetaM (Array Name) := do
  let declaration ← goal.getDecl
  let locals := declaration.lctx.foldr (init := #[]) fun entry types =>
    if entry.isImplementationDetail then types else types.push entry.type
  distinct <$> (#[declaration.type] ++ locals).flatMapM fun type => (·.getUsedConstants) <$> instantiateMVars type

def mentionsOf (goal : MVarId) : MetaM (Array String) := return (← constantsOf goal).map toString

structure Unfoldable where
  /-- As it is written here. -/
  name : String
  /-- It is not from one of the large libraries, which have lemmas to use in its place. -/
  is_own : Bool
  is_recursive : Bool
  /-- The goal itself mentions it, and not only another definition. -/
  is_direct : Bool
  deriving ToJson

/-- A local of an inductive type. -/
structure Splittable where
  name : String
  is_proof : Bool
  is_recursive : Bool
  is_in_conclusion : Bool
  /-- The conclusion's other variables, which an induction on this one can generalize. -/
  others : Array String
  deriving ToJson

/-- What automation chooses its tactics by. -/
structure Facts where
  mentions : Array String
  definitions : Array Unfoldable
  splittable : Array Splittable
  /-- Names for what `intro` would bring in. -/
  binders : Array String
  /-- Those of a library's general tactics that are imported. -/
  tactics : Array String
  deriving ToJson

open Meta in
def unfoldablesOf (goal : MVarId) : MetaM (Array Unfoldable) := do
  let env ← getEnv
  let direct ← constantsOf goal
  let mut (waiting, found) := (direct, #[])
  for index in [:400] do
    let some name := waiting[index]? | break
    let some (.defnInfo info) := env.find? name | continue
    let library := (env.getModuleIdxFor? name).map fun module => env.header.moduleNames[module.toNat]!.getRoot
    let is_own := library.all fun root => root == env.mainModule.getRoot || ![`Init, `Std, `Lean, `Batteries, `Mathlib].contains root
    let isType := info.type.getForallBody.isSort && !info.type.getForallBody.isProp
    let isHidden := ((privateToUserName? name).getD name).isInternalDetail || isPrivateName name && library.isSome
    if isType || env.isProjectionFn name || isAuxRecursor env name then continue
    let is_direct := direct.contains name
    -- Also through hidden ones, in which Lean keeps the body of a recursive definition.
    if is_own then waiting := waiting ++ info.value.getUsedConstants.filter (!waiting.contains ·)
    if (is_own || is_direct) && !isHidden && !(← isInstance name) then
      let written := toString (← unresolveNameGlobalAvoidingLocals name)
      found := found.push { name := written, is_own, is_direct, is_recursive := ← isRecursiveDefinition name }
  return found

open Meta in
def splittablesOf (conclusion : Expr) : MetaM (Array Splittable) := do
  let context ← getLCtx
  let named ← context.foldlM (init := #[]) fun named entry => do
    let isShadowed := (context.findFromUserName? entry.userName).any (·.fvarId != entry.fvarId)
    let isHidden := entry.isImplementationDetail || entry.userName.hasMacroScopes || isShadowed
    return if isHidden || entry.isLet || (← isClass? entry.type).isSome then named else named.push entry
  named.filterMapM fun entry => do
    let is_proof ← isProp entry.type
    let type ← instantiateMVars entry.type
    let some (.inductInfo info) := (← if is_proof then whnfR type else whnf type).getAppFn.constName?.bind (← getEnv).find? | return none
    if [``Eq, ``HEq, ``And, ``Iff, ``True].contains info.name then return none
    let others ← named.filterM fun other => do
      if other.fvarId == entry.fvarId || !conclusion.containsFVar other.fvarId || type.containsFVar other.fvarId then return false
      let type ← instantiateMVars other.type
      return !(type.isSort || type.isForall || type.containsFVar entry.fvarId || (← isProp type))
    return some {
      name := toString entry.userName, is_proof, is_recursive := info.isRec
      is_in_conclusion := conclusion.containsFVar entry.fvarId, others := others.map (toString ·.userName) }

open Meta in
def bindersOf (conclusion : Expr) : MetaM (Array String) := do
  let context ← getLCtx
  forallTelescope conclusion fun binders _ => binders.foldlM (init := #[]) fun names binder => do
    let entry ← binder.fvarId!.getDecl
    let isProof ← isProp entry.type
    let stem := if !entry.userName.hasMacroScopes then toString entry.userName else if isProof then "h" else "x"
    let choices := (List.range 30).map fun number => if number == 0 then stem else s!"{stem}{number}"
    return names.push ((choices.find? fun name => !names.contains name && !context.usesUserName name.toName).getD "_")

def libraryTactics : Array String :=
  #["norm_num", "ring", "linarith", "positivity", "tauto", "abel", "field_simp", "gcongr", "nlinarith", "aesop"]

def factsOf (goal : MVarId) : MetaM Facts := goal.withContext do
  let (env, conclusion) := (← getEnv, (← instantiateMVars (← goal.getType)).cleanupAnnotations)
  return {
    mentions := ← mentionsOf goal, definitions := ← unfoldablesOf goal, splittable := ← splittablesOf conclusion
    binders := ← bindersOf conclusion, tactics := libraryTactics.filter (Parser.runParserCategory env `tactic · |>.isOk) }

end HierPeft
