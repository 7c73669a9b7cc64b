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

def moduleRoot (env : Environment) (index : Nat) : Name := by
  -- Where both exist, `moduleNames` makes its whole array anew at each call.
  first
  | exact env.header.modules[index]!.module.getRoot
  | exact env.header.moduleNames[index]!.getRoot

/-- It is not from one of the large libraries, unless that is the one being worked on. -/
def isOwn (env : Environment) (name : Name) : Bool :=
  (env.getModuleIdxFor? name).all fun module =>
    let root := moduleRoot env module.toNat
    root == env.mainModule.getRoot || ![`Init, `Std, `Lean, `Batteries, `Mathlib].contains root

end HierPeft
