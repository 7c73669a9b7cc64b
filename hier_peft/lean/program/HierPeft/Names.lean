import HierPeft.Facts
import HierPeft.Kernel
/-! What a name that Lean no longer knows may be called now. -/
open Lean Meta

namespace HierPeft

def lastPart (name : Name) : String := if let .str _ last := name then last else ""

def pairsOf (word : String) : Std.HashSet UInt64 :=
  (word.foldl (init := (({} : Std.HashSet UInt64), '_')) fun (pairs, before) letter =>
    (pairs.insert (mixHash (hash before.toNat) (hash letter.toLower.toNat)), letter.toLower)).1

/-- From 0 to 1: how many of its pairs of letters a word shares with one that has `pairs`. -/
def likeness (pairs : Std.HashSet UInt64) (word : String) : Float :=
  let (shared, _) := word.foldl (init := (0, '_')) fun (shared, before) letter =>
    (if pairs.contains (mixHash (hash before.toNat) (hash letter.toLower.toNat)) then shared + 1 else shared, letter.toLower)
  2 * (min shared pairs.size).toFloat / (pairs.size + word.length).toFloat

/-- The most similar first, each as it is written here. To be in the same namespace counts too. -/
def namesLike (missing : Name) (count : Nat) : MetaM (Array String) := do
  let (env, pairs, space) := (← getEnv, pairsOf (lastPart missing), missing.getPrefix)
  let add (found : Array (Name × Float)) (name : Name) (_ : ConstantInfo) :=
    let score := likeness pairs (lastPart name)
    if score < 0.4 || isAuxiliary name || Linter.isDeprecated env name then found else found.push (name, score)
  let found := env.constants.fold add #[]
  let isAtHand (name : Name) : MetaM Bool :=
    return (← resolveGlobalName (space ++ .mkSimple (lastPart name))).any (·.1 == name) ||
      !space.isAnonymous && space.isSuffixOf (userName name).getPrefix
  let nearest := (found.qsort (·.2 > ·.2)).extract 0 400
  let scored ← nearest.mapM fun (name, score) => return (name, if ← isAtHand name then score + 0.3 else score)
  return (← ((scored.qsort (·.2 > ·.2)).extract 0 (2 * count)).filterMapM (writtenName? ·.1)).extract 0 count

end HierPeft
