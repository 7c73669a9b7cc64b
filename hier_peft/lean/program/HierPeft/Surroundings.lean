import HierPeft.Fits
import HierPeft.Outline
/-! What the declarations around a goal have for it, taken from Lean's environment and so with no index. -/
open Lean Meta

namespace HierPeft

/-- The statements of the theorems that are most relevant to a goal with these constants. -/
def likelyLemmas (mentions : Array String) : MetaM (Array Lemma) := do
  let constants := mentions.map (·.toName)
  (← relevantTheorems constants constants 5 3).filterMapM fun name => do
    let some written ← writtenName? name | return none
    return some { name := written, signature := ← signatureOf (← getConstInfo name).type, is_private := isPrivateName name }

/-- It changes if the file changes a definition behind the goal, or a theorem above it about one of the project's. -/
def stampOf (goal : MVarId) : MetaM String := do
  let env ← getEnv
  let behind := ((constantsBehind env (← constantsOf goal)).filter (isOwn env)).foldl NameSet.insert {}
  let stamp := env.constants.foldStage2 (s := (0 : UInt64)) fun sum name info =>
    if isTheorem env info then
      let isAbout := !isAuxiliary name && !isGenerated name && info.type.getUsedConstants.any behind.contains
      if isAbout then sum + mixHash (hash name) (hash info.type) else sum
    else if behind.contains name || behind.contains name.getPrefix && info matches .ctorInfo _ then
      sum + mixHash (hash info.type) (hash info.value?)
    else sum
  return toString stamp

end HierPeft
