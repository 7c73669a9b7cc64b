import HierPeft.Kernel
/-!
The gate: the one function that may call something proved. It sees types, terms and environments, and never the text
that they came from, so no way of reading an answer can make it accept a proof of something else.
-/
open Lean

namespace HierPeft

/-- That `proof` has the `type` that was posed. -/
structure Claim where
  levelParams : List Name
  type : Expr
  proof : Expr

/-- Only `gate` makes one. -/
structure Passed where
  private mk ::
  /-- Those that were allowed beyond the standard ones. -/
  furtherAxioms : Array Name

/-- The part of a reply without which the client calls nothing proved. -/
def Passed.inReply (_ : Passed) (reply : Json) : Json := reply.setObjVal! "gate" "passed"

/-- All that decides what a constant means. Which proof a theorem has does not. -/
def meaningOf (info : ConstantInfo) : String × List Name × List Expr :=
  let (kind, parts) : String × List Expr := match info with
    | .defnInfo { value, .. } => ("definition", [value])
    | .opaqueInfo { value, .. } => ("opaque", [value])
    | .inductInfo { numParams, ctors, .. } => (s!"inductive {numParams}", ctors.map (.const · []))
    | .ctorInfo _ => ("constructor", [])
    | .recInfo _ => ("recursor", [])
    | .thmInfo _ => ("theorem", [])
    | .axiomInfo _ | .quotInfo _ => ("axiom", [])
  (kind, info.levelParams, info.type :: parts)

def meansTheSame (first second : Environment) (name : Name) : Bool :=
  match first.constants.find? name, second.constants.find? name with
  | some one, some other => meaningOf one == meaningOf other
  | _, _ => false

/-- An answer may declare again what `start` lacks, but nothing that the posed type rests on may change by that. -/
def requireSameMeaning (start posedIn after : Environment) (type : Expr) : RequestM Unit := do
  let mut waiting := type.getUsedConstants
  let mut seen : NameSet := {}
  while !waiting.isEmpty do
    let name := waiting.back!
    waiting := waiting.pop
    if start.constants.contains name || seen.contains name then continue
    seen := seen.insert name
    unless meansTheSame posedIn after name do
      fail "other_statement" s!"the answer changes `{ownerOf name}`, on which the posed statement rests"
    if let some info := posedIn.constants.find? name then
      for part in (meaningOf info).2.2 do waiting := waiting ++ part.getUsedConstants

def Claim.asConstant (claim : Claim) (number : Nat) : ConstantInfo :=
  -- No source text can declare a name that ends in a number.
  .defnInfo {
    name := .num `posed number, levelParams := claim.levelParams, type := claim.type, value := claim.proof
    hints := .opaque, safety := .safe }

/-- Accept `claims` only if the kernel does, and no axiom is used but the standard ones and those that `allows` adds.

The types were posed in `posedIn`, and the proofs elaborated in `after`. Both extend `start`, which is taken on trust. -/
def gate (start posedIn after : Environment) (claims : Array Claim) (allows : Name → Bool := fun _ => false) :
    RequestM Passed := do
  if claims.isEmpty then
    fail "unsound" "it declares nothing that the kernel could check"
  for claim in claims do requireSameMeaning start posedIn after claim.type
  let added := addedConstants start after
  -- What was there when the types were posed counts only if a proof uses it.
  let own := added.toArray.map (·.2) |>.filter fun info => isSafe info && !meansTheSame posedIn after info.name
  own.forM (requireWithinKernel after)
  let cited := claims.foldl (· ++ ·.proof.getUsedConstants) #[]
  let furtherAxioms ← nonStandardAxioms after (cited ++ own.map (·.name))
  if let some used := furtherAxioms.find? (!allows ·) then
    fail "unsound" s!"the proof depends on the axiom {used}"
  -- Elaboration can be told to skip the kernel, so the kernel is asked again.
  let all := (claims.mapIdx fun number claim => claim.asConstant number).foldl (fun all one => all.insert one.name one) added
  if let some error ← kernelError? start all then
    if let some error ← kernelError? start added then
      fail "unsound" s!"the kernel rejects the proof: {error}"
    fail "other_statement" s!"the kernel does not take it for a proof of what was posed: {error}"
  return ⟨furtherAxioms⟩

end HierPeft
