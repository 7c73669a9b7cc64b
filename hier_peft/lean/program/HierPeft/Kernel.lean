import HierPeft.Basic
/-! Asking the kernel, and keeping from it what it is known to get wrong. -/
open Lean Meta

namespace HierPeft

def userName (name : Name) : Name := (privateToUserName? name).getD name

def isAuxiliary (name : Name) : Bool := (userName name).isInternalDetail

/-- The declaration that a constant belongs to. -/
partial def ownerOf (name : Name) : Name := if isAuxiliary name then ownerOf (userName name).getPrefix else userName name

abbrev Constants := Std.HashMap Name ConstantInfo

def addedConstants (before after : Environment) : Constants :=
  let known := before.constants
  after.constants.foldStage2 (s := {}) fun added name info =>
    if known.contains name then added else added.insert name info

def valueOf? : ConstantInfo → Option Expr
  | .defnInfo { value, .. } | .thmInfo { value, .. } | .opaqueInfo { value, .. } => some value
  | _ => none

/-- `e` with each constant written out that `find?` gives. -/
partial def writtenOut (find? : Name → Option ConstantInfo) (e : Expr) : Expr :=
  e.replace fun
    | .const name levels => do
      let info ← find? name
      return writtenOut find? ((← valueOf? info).instantiateLevelParams info.levelParams levels)
    | _ => none

/-- The compiler's copies of recursive definitions are not, and the kernel lets no proof cite one. -/
def isSafe (info : ConstantInfo) : Bool := !info.isUnsafe && !info.isPartial

def axiomsOf (env : Environment) (name : Name) : IO (Array Name) := do
  let (axioms, _) ← (collectAxioms name : CoreM _).toIO { fileName := "", fileMap := default } { env }
  return axioms

def isStandard (axiomName : Name) : Bool := [``propext, ``Classical.choice, ``Quot.sound].contains axiomName

def nonStandardAxioms (env : Environment) (names : Array Name) : IO (Array Name) :=
  names.toList.eraseDups.foldlM (init := #[]) fun found name => return found ++ (← axiomsOf env name).filter (!isStandard ·)

/-- Why the kernel rejects the constants, if it does. -/
def kernelError? (env : Environment) (constants : Constants) : IO (Option String) := do
  -- Lean 4.34 moves `replay` to the kernel's environment.
  let replay : IO Unit := by
    first
    | exact discard (env.replay constants)
    | exact discard (env.toKernelEnv.replay constants)
  match ← replay.toBaseIO with
  | .ok _ => return none
  | .error error => return some (toString error)

/-- From Lean 4.33.1 on. The first release candidate of 4.34 is older than that. -/
def kernelIsMended : Bool :=
  version.minor > 34 || version.minor == 34 && version.specialDesc.isEmpty || version.minor == 33 && version.patch > 0

def resultOf : Expr → Expr
  | .forallE _ _ body _ => resultOf body
  | e => e.consumeMData

/-- Whether the types of `family` stand in a constructor's type only as the result of it, or of one of its fields. -/
def recursesPlainly (family : List Name) (constructor : Expr) : Bool :=
  let lacksFamily (e : Expr) := !e.getUsedConstants.any family.contains
  let onlyAsResult (isFine : Expr → Bool) : Expr → Bool := walk lacksFamily isFine
  onlyAsResult (onlyAsResult lacksFamily) constructor
where
  walk (lacksFamily isFine : Expr → Bool) : Expr → Bool
    | .forallE _ domain body _ => isFine domain && walk lacksFamily isFine body
    | .mdata _ inner => walk lacksFamily isFine inner
    | e => lacksFamily e || e.getAppFn.isConst && e.getAppArgs.all lacksFamily

/-- Earlier kernels can be led to `False` by an inductive type whose sort, or whose recursion, they have to compute
(lean4 pull requests 14806 and 14807), or by a nested one (14577). Other types need no such computation. -/
def requireWithinKernel (env : Environment) (info : ConstantInfo) : RequestM Unit := do
  let .inductInfo type := info | return
  let isPlain (constructor : Name) := (env.constants.find? constructor).any (recursesPlainly type.all ·.type)
  unless kernelIsMended || (resultOf type.type).isSort && type.ctors.all isPlain do
    fail "refused" s!"the type `{userName type.name}` is not allowed before Lean 4.33.1, whose kernel is the first that \
      is safe with it: its sort is not written out, or it stands inside another type in its own constructor"

end HierPeft
