import HierPeft.Kernel
import HierPeft.Step
/-! The facts from which a goal's context is chosen: what a command declares, and what that mentions. -/
open Lean Elab Meta

namespace HierPeft

structure Lemma where
  name : String
  /-- Its explicit arguments and its conclusion. -/
  signature : String
  is_private : Bool
  deriving ToJson

structure Outline where
  lemmas : Array Lemma := #[]
  /-- The constants that it declares and that are no proofs. -/
  defines : Array String := #[]
  /-- The constants that those are made of. -/
  mentions : Array String := #[]
  deriving ToJson

def signatureOf (type : Expr) : MetaM String :=
  forallTelescope type fun arguments conclusion => do
    let shown (e : Expr) : MetaM String := return (← ppExpr e).pretty (width := 10000)
    let binders ← arguments.filterMapM fun argument => do
      let entry ← argument.fvarId!.getDecl
      let name := if entry.userName.hasMacroScopes then "_" else toString entry.userName
      if entry.binderInfo.isExplicit then return some s!"({name} : {← shown entry.type}) " else return none
    return s!"{String.join binders.toList}: {← shown conclusion}"

/-- Of the constants that a command has `added`. Lean gives no place in the source to those that it makes itself. -/
def outlineOf (added : Array ConstantInfo) : MetaM Outline := do
  let mut (lemmas, defines, mentions) := (#[], #[], #[])
  for info in added.qsort (·.name.lt ·.name) do
    let name := (privateToUserName? info.name).getD info.name
    let isWritten := !name.isInternalDetail && (← findDeclarationRangesCore? info.name).isSome
    if !(← isProp info.type) then
      if isWritten then defines := defines.push (toString info.name)
      mentions := mentions ++ (info.value?.getD info.type).getUsedConstants ++ info.type.getUsedConstants
    else if isWritten && !Linter.isDeprecated (← getEnv) info.name then
      lemmas := lemmas.push { name := toString name, signature := ← signatureOf info.type, is_private := isPrivateName info.name }
  return { lemmas, defines, mentions := if defines.isEmpty then #[] else (distinct mentions).map toString }

def outline (place : Place) (after : Command.State) (cancel : IO.CancelToken) : RequestM Outline := do
  let added := (addedConstants place.state.env after.env).toArray.map (·.2)
  if added.isEmpty then return {}
  -- A library's own printer may fail, and the file is none the worse for it.
  let read : TermElabM Outline := tryCatchRuntimeEx (withOptions printingInFull (outlineOf added)) fun _ => pure {}
  return (← { place with state := after }.run (Command.liftTermElabM read) cancel).1

/-- The modules whose declarations can be named here. -/
def visibleModules (env : Environment) : Array Name :=
  (env.header.moduleNames.zip env.header.moduleData).filterMap fun (name, data) =>
    if data.constNames.isEmpty then none else some name

end HierPeft
