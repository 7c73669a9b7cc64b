import HierPeft.Facts
/-! The theorems, of all that are imported or stand above, whose statements share the rarest constants with a goal. -/
open Lean Meta

namespace HierPeft

structure Shelf where
  theorems : Array Name := #[]
  constants : Array (Array Name) := #[]
  /-- By constant: the numbers of the theorems that mention it. -/
  mentioning : Std.HashMap Name (Array Nat) := {}

/-- Lean makes these itself, and its tactics know them. -/
def isGenerated (name : Name) : Bool :=
  match name with
  | .str _ last => ["inj", "injEq", "sizeOf_spec", "eq_def", "eq_unfold", "congr_simp", "brecOn", "fun_cases"].contains last ||
      (last.splitOn "induct").length > 1 || last.endsWith "_unfolding"
  | _ => true

def Shelf.add (shelf : Shelf) (name : Name) (info : ConstantInfo) : Shelf := Id.run do
  -- To a `module`, an imported theorem looks like an axiom.
  unless info matches .thmInfo _ | .axiomInfo _ do return shelf
  if ((privateToUserName? name).getD name).isInternalDetail || isGenerated name then return shelf
  let ⟨theorems, all, mentioning⟩ := shelf
  let constants := info.type.getUsedConstants
  let mentioning := constants.foldl (init := mentioning) fun table constant =>
    let known := table.getD constant #[]
    -- Taken out first, so that the array is not copied.
    (table.erase constant).insert constant (known.push theorems.size)
  return ⟨theorems.push name, all.push constants, mentioning⟩

/-- A process imports once. -/
initialize importedShelf : IO.Ref (Option Shelf) ← IO.mkRef none

def shelfOfImports (env : Environment) : IO Shelf := do
  if let some shelf ← importedShelf.get then return shelf
  let shelf := env.constants.map₁.fold Shelf.add {}
  importedShelf.set (some shelf)
  return shelf

/-- Each theorem gains the weight of the constants that it shares with `wanted`, and loses some for its others. -/
def Shelf.scores (shelf : Shelf) (wanted : Array (Name × Float)) (weight : Name → Float) (isKept : Name → Bool) :
    Array (Name × Float) := Id.run do
  let mut shared := (List.replicate shelf.theorems.size 0.0).toFloatArray
  for (constant, share) in wanted do
    let gain := share * weight constant
    for number in shelf.mentioning.getD constant #[] do
      shared := shared.set! number (shared.get! number + gain)
  let mut sharing := #[]
  for number in [:shared.size] do
    if shared.get! number > 4 && isKept shelf.theorems[number]! then sharing := sharing.push (number, shared.get! number)
  return (highest 1500 sharing).map fun (number, gain) =>
    let total := shelf.constants[number]!.foldl (· + weight ·) 0
    (shelf.theorems[number]!, gain * gain / total * gain / total)
where
  highest (count : Nat) (all : Array (Nat × Float)) :=
    (all.toList.mergeSort fun a b => a.2 ≥ b.2).take count |>.toArray

/-- So many of the project's own, and then so many of the large libraries', each with the most relevant first. -/
def relevantTheorems (goal : MVarId) (ownCount libraryCount : Nat) : MetaM (Array Name) := do
  let env ← getEnv
  let shelves : Array Shelf := #[← shelfOfImports env, env.constants.foldStage2 Shelf.add {}]
  let total := (shelves.foldl (fun sum (shelf : Shelf) => sum + shelf.theorems.size) 1).toFloat
  let weight (constant : Name) := (total / (shelves.foldl (fun sum (shelf : Shelf) => sum + (shelf.mentioning.getD constant #[]).size) 1).toFloat).log
  let (concluded, direct) := ((← instantiateMVars (← goal.getType)).getUsedConstants, ← constantsOf goal)
  let wanted := (constantsBehind env direct).map fun name =>
    (name, if concluded.contains name then 1.0 else if direct.contains name then 0.85 else 0.5)
  let best (own : Bool) (count : Nat) : Array Name :=
    let scored := shelves.flatMap (·.scores wanted weight (isOwn env · == own))
    let isUsable (name : Name) := env.contains name && !Linter.isDeprecated env name
    (((scored.toList.mergeSort fun a b => a.2 ≥ b.2).map (·.1)).take (2 * count) |>.filter isUsable |>.take count).toArray
  return best true ownCount ++ best false libraryCount

end HierPeft
