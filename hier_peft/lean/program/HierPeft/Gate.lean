import HierPeft.Declaration
import HierPeft.Refusals
/-! What a proof must pass: no syntax that runs code before, and the axiom check and the kernel after. -/
open Lean Elab

namespace HierPeft

def refuseCode (stx : Syntax) : RequestM Unit := do
  if let some what := firstRefusal? stx then
    fail "refused" s!"`{what}` is not allowed, since it can run code or reach outside Lean"

def axiomsOf (env : Environment) (name : Name) : IO (Array Name) := do
  let (axioms, _) ← (collectAxioms name : CoreM _).toIO { fileName := "", fileMap := default } { env }
  return axioms

abbrev Constants := Std.HashMap Name ConstantInfo

def addedConstants (before after : Environment) : Constants :=
  let known := before.constants
  after.constants.foldStage2 (s := {}) fun added name info =>
    if known.contains name then added else added.insert name info

/-- Lean 4.34 moves `replay` to the kernel's environment. -/
def replayIn (env : Environment) (constants : Constants) : IO Unit := by
  first
  | exact discard (env.replay constants)
  | exact discard (env.toKernelEnv.replay constants)

/-- The compiler's copies of recursive definitions are not, and the kernel lets no proof cite one. -/
def isSafe (info : ConstantInfo) : Bool := !info.isUnsafe && !info.isPartial

def isStandard (axiomName : Name) : Bool := [``propext, ``Classical.choice, ``Quot.sound].contains axiomName

/-- Elaboration can be told to skip the kernel, so the kernel is asked again. -/
def askKernel (env : Environment) (constants : Constants) : RequestM Unit := do
  if let .error error ← (replayIn env constants).toBaseIO then
    fail "unsound" s!"the kernel rejects the proof: {error}"

/-- Accept what was declared between two environments only if the axioms are standard and the kernel agrees.
The kernel must also accept `claims`, which may cite what was declared. -/
def checkAdded (before after : Environment) (claims : List ConstantInfo := []) : RequestM Unit := do
  let added := addedConstants before after
  if added.isEmpty then
    fail "unsound" "the proof declared nothing"
  for (name, info) in added do
    unless isSafe info do continue
    for used in ← axiomsOf after name do
      unless isStandard used do
        fail "unsound" s!"the proof depends on the axiom {used}"
  askKernel before (claims.foldl (fun all claim => all.insert claim.name claim) added)

/-- Elaborate the statement and proof after `place`, and accept them only if the kernel does. -/
def checkProof (place : Place) (cancel : IO.CancelToken) : RequestM Unit := do
  let some declaration := declarationOf? place.command | fail "syntax" "expected a theorem"
  refuseCode declaration.value
  let after ← place.elaborate (nameExample place.command) cancel
  failOnErrors "error" after.messages
  checkAdded place.state.env after.env
  failOnErrors "error" (← place.withLints {} cancel)

end HierPeft
