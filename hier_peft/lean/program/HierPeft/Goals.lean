import Lean
/-! How a goal is described, in data and in searches alike. The editor's tactic gets a copy of this namespace. -/
open Lean Elab

namespace HierPeft

/-- By default Lean prints `⋯` for all of a term past its 5,000th part. -/
def printingInFull (options : Options) : Options :=
  (options.insert `pp.maxSteps (.ofNat 1000000)).setBool `pp.deepTerms true

def goalText (goal : MVarId) : MetaM String :=
  return (← withOptions printingInFull (Meta.ppGoal goal)).pretty (width := 100)

def distinct (names : Array Name) : Array String :=
  (names.foldl (init := (#[], ({} : NameSet))) fun (kept, seen) name =>
    if seen.contains name then (kept, seen) else (kept.push (toString name), seen.insert name)).1

/-- The constants of the conclusion, and then those of the locals, the last first. -/
def mentionsOf (goal : MVarId) : MetaM (Array String) := do
  let declaration ← goal.getDecl
  let locals := declaration.lctx.foldr (init := #[]) fun entry types =>
    if entry.isImplementationDetail then types else types.push entry.type
  distinct <$> (#[declaration.type] ++ locals).flatMapM fun type => (·.getUsedConstants) <$> instantiateMVars type

end HierPeft
