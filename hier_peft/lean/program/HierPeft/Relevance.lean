import HierPeft.Facts
/-! The theorems, of all that are imported or stand above, whose statements share the rarest constants with a goal. -/
open Lean Meta

namespace HierPeft

structure Shelf where
  theorems : Array Name := #[]
  /-- By constant: the numbers of the theorems that mention it. -/
  mentioning : Std.HashMap Name (Array Nat) := {}
  /-- For each theorem, the sum of its constants' weights. -/
  totals : FloatArray := .empty

/-- Lean makes these itself, and its tactics know them. -/
def isGenerated (name : Name) : Bool :=
  match name with
  | .str _ last => ["inj", "injEq", "sizeOf_spec", "eq_def", "eq_unfold", "congr_simp", "brecOn", "fun_cases"].contains last ||
      (last.splitOn "induct").length > 1 || last.endsWith "_unfolding"
  | _ => true

/-- To a `module`, an imported theorem looks like an axiom, as does a definition whose body is hidden. -/
def isTheorem (env : Environment) (info : ConstantInfo) : Bool := by
  first
  | exact info matches .thmInfo _ || info matches .axiomInfo _ && wasOriginallyTheorem env info.name
  | exact info matches .thmInfo _

/-- The constants of a statement, but for those of the instances that it asks for, which no goal shows. -/
def subjectsOf (statement : Expr) : Array Name := (withoutInstances statement).getUsedConstants
where
  withoutInstances : Expr → Expr
    | .forallE _ domain body kind => if kind.isInstImplicit then withoutInstances body else .app domain (withoutInstances body)
    | conclusion => conclusion

def Shelf.add (env : Environment) (shelf : Shelf) (name : Name) (info : ConstantInfo) : Shelf := Id.run do
  if !isTheorem env info || ((privateToUserName? name).getD name).isInternalDetail || isGenerated name then return shelf
  let ⟨theorems, mentioning, totals⟩ := shelf
  let mentioning := (subjectsOf info.type).foldl (init := mentioning) fun table constant =>
    let known := table.getD constant #[]
    -- Taken out first, so that the array is not copied.
    (table.erase constant).insert constant (known.push theorems.size)
  return ⟨theorems.push name, mentioning, totals⟩

/-- The fewer theorems mention a constant, the more it says. -/
def weightAmong (shelves : List Shelf) (constant : Name) : Float :=
  let sum (count : Shelf → Nat) := (shelves.foldl (fun sum shelf => sum + count shelf) 1).toFloat
  (sum (·.theorems.size) / sum fun shelf => (shelf.mentioning.getD constant #[]).size).log

/-- For each theorem, the sum of the `weights` of its constants. -/
def Shelf.sums (shelf : Shelf) (weights : Array (Name × Float)) : FloatArray := Id.run do
  let mut sums := FloatArray.empty
  for _ in [:shelf.theorems.size] do sums := sums.push 0
  for (constant, weight) in weights do
    for number in shelf.mentioning.getD constant #[] do sums := sums.set! number (sums.get! number + weight)
  return sums

def Shelf.weighed (shelf : Shelf) (weight : Name → Float) : Shelf :=
  { shelf with totals := shelf.sums (shelf.mentioning.toArray.map fun (constant, _) => (constant, weight constant)) }

structure ImportedShelves where
  /-- Of the main module's name, which decides what is the project's own. -/
  root : Name
  own : Shelf
  library : Shelf

/-- A process imports once. -/
initialize importedShelves : IO.Ref (Option ImportedShelves) ← IO.mkRef none

def shelvesOfImports (env : Environment) : IO ImportedShelves := do
  let root := env.mainModule.getRoot
  if let some known := (← importedShelves.get).filter (·.root == root) then return known
  let shelve (wanted : Bool) : Shelf :=
    env.constants.map₁.fold (fun shelf name info => if isOwn env name == wanted then shelf.add env name info else shelf) {}
  let (own, library) := (shelve true, shelve false)
  let shelves := { root, own := own.weighed (weightAmong [own, library]), library := library.weighed (weightAmong [own, library]) }
  importedShelves.set (some shelves)
  return shelves

/-- A theorem scores by the weight that it shares with `wanted`, and by how little else it has. -/
def mostRelevant (shelves : List Shelf) (wanted : Array (Name × Float)) (count : Nat) : List Name := Id.run do
  let highest (scored : List (Name × Float)) := (scored.mergeSort fun a b => a.2 ≥ b.2).take count
  let mut (best, size, least) := (([] : List (Name × Float)), 0, 0.5)
  for shelf in shelves do
    let shared := shelf.sums wanted
    for number in [:shared.size] do
      let share := shared.get! number / shelf.totals.get! number
      let score := shared.get! number * share * share
      if score > least then
        (best, size) := ((shelf.theorems[number]!, score) :: best, size + 1)
        if size > 4 * count then
          (best, size) := (highest best, count)
          least := (best.getLast?.map (·.2)).getD least
  return (highest best).map (·.1)

/-- For a goal with these constants: so many of the project's own, and then so many of the large libraries', each with the most relevant first. -/
def relevantTheorems (concluded direct : Array Name) (ownCount libraryCount : Nat) : MetaM (Array Name) := do
  let env ← getEnv
  let (imported, above) := (← shelvesOfImports env, env.constants.foldStage2 (Shelf.add env) {})
  let weight := weightAmong [imported.own, imported.library, above]
  let wanted := (constantsBehind env direct).map fun name =>
    (name, weight name * if concluded.contains name then 1.0 else if direct.contains name then 0.85 else 0.5)
  let best := mostRelevant [imported.own, above.weighed weight] wanted ownCount ++ mostRelevant [imported.library] wanted libraryCount
  return (best.filter fun name => env.contains name && !Linter.isDeprecated env name).toArray

end HierPeft
