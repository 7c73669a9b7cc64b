import HierPeft.Parts
import HierPeft.Resting
/-! Checking a command whose holes have been filled, against the command as it was. -/
open Lean Elab

namespace HierPeft

/-- A proof that stands at `range` of the new text, in place of the `hole` of the old. Its tactics begin at `start`. -/
structure Part where
  hole : Nat
  range : Nat × Nat
  start : Nat
  deriving FromJson

partial def leavesOf (stx : Syntax) (found : Array Syntax := #[]) : Array Syntax :=
  if stx.isAtom || stx.isIdent then (if stx.getPos?.isSome then found.push stx else found)
  else if stx.isOfKind choiceKind then leavesOf stx[0] found
  else stx.getArgs.foldl (fun found part => leavesOf part found) found

/-- Whether a position is in one of `parts`, which are in order. -/
def isInside (parts : Array Part) (position : Nat) : Bool := Id.run do
  let mut (low, high) := (0, parts.size)
  while low < high do
    let middle := (low + high) / 2
    let some part := parts[middle]? | break
    if position < part.range.1 then high := middle
    else if position < part.range.2 then return true
    else low := middle + 1
  return false

/-- Those on which a proof by `bv_decide` rests. Newer versions of Lean declare one for each such proof. -/
def isCompilersAxiom (name : Name) : Bool :=
  name.components.contains `_native || [`Lean.ofReduceBool, `Lean.trustCompiler].contains name

/-- A part must not run code, and must not change how the text around it is read, as an open comment would. -/
def checkSyntax (old new : Syntax) (parts : Array Part) (trustsCompiler : Bool) : RequestM Unit := do
  let holes := parts.foldl (init := ({} : Std.HashSet Nat)) (·.insert ·.hole)
  let kept := leavesOf <| old.replaceM (m := Id) fun stx => if isHole stx && holes.contains (byteRange stx).1 then some .missing else none
  let others := (leavesOf new).filter fun leaf => !isInside parts (byteRange leaf).1
  unless kept.size == others.size && (kept.zip others).all fun (a, b) => a.getAtomVal == b.getAtomVal && a.getId == b.getId do
    fail "syntax" "the proof changes how the text around it is read"
  let isOurs (stx : Syntax) := stx.getPos?.any (isInside parts ·.byteIdx)
  let isRefused (stx : Syntax) := (refusal? stx).any fun what => !(trustsCompiler && what == "bv_decide")
  if let some refused := new.find? fun stx => isRefused stx && isOurs stx then
    refuseCode refused
  if (new.find? fun stx => isHole stx && isOurs stx).isSome then
    fail "unsound" "the proof has a `sorry` of its own"

/-- A command may keep the errors that it had, as when another of its branches is unfinished. -/
def failOnNewErrors (place : Place) (log : MessageLog) (cancel : IO.CancelToken) : RequestM Unit := do
  unless log.hasErrors do return
  let textsOf (log : MessageLog) : IO (List String) := (log.toList.filter (·.severity matches .error)).mapM (·.data.toString)
  let mut known ← textsOf (← place.withLints (← place.elaborate (nameExample place.command) cancel).messages cancel)
  for error in ← textsOf log do
    unless known.contains error do fail "error" error
    known := known.erase error

/-- That each constant of the command as it was, with its holes, has the same type now. -/
def claimsOf (old new : Constants) : RequestM (Array Claim) := do
  let now := new.fold (init := ({} : Std.HashMap Name Name)) fun all name _ => all.insert (lastingName name) name
  let renamed (type : Expr) := type.replace fun
    | .const name levels => if old.contains name then now[lastingName name]?.map (.const · levels) else none
    | _ => none
  let stated := old.toArray.filter fun (name, info) => !isAuxiliary name && isSafe info
  stated.mapM fun (name, info) => do
    let some name := now[lastingName name]? | fail "other_statement" s!"it no longer declares `{userName name}`"
    -- Filling a hole may number the auxiliary constants anew.
    let type := renamed (writtenOut (fun name => if isAuxiliary name then old[name]? else none) info.type)
    return { levelParams := info.levelParams, type, proof := .const name (info.levelParams.map .param) }

/-- The gate's word that a command, which left `after`, states what it did in `posed`. The caller judges its axioms. -/
def gateOnCommand (start posed after : Environment) : RequestM Passed := do
  let claims ← claimsOf (addedConstants start posed) (addedConstants start after)
  -- One constant's type may name another of the command, as it is now.
  tryCatch (gate start after after claims fun _ => true) fun
    | { kind := "other_statement", .. } => fail "other_statement" "the proof changes what the declaration states, as by using a `variable`"
    | failure => throw failure

/-- The constants of a command that one of its parts names. Lean compiles such recursion into no citation. -/
def namedIn (command : Syntax) (part : Part) (constants : Array Name) : Array Name :=
  let words := (leavesOf command).filter fun leaf => leaf.isIdent && isInside #[part] (byteRange leaf).1
  constants.filter fun name => words.any (·.getId.isSuffixOf (userName name))

/-- The parts that rest on a `sorry` elsewhere, each with the declarations that have those.
A part with an axiom that the statement does not need is refused, unless `allows` has that. -/
def restingParts (place filled : Place) (parts : Array Part) (hasSorry : Bool) (allows : Name → Bool)
    (cancel : IO.CancelToken) : RequestM (Array (Nat × Array String)) := do
  let starts := (List.range parts.size).foldl (init := {}) fun all index => all.insert ((parts[index]?.map (·.start)).getD 0) index
  let after ← filled.elaborate (nameExample (labelParts starts filled.command)) cancel
  failOnNewErrors place after.messages cancel
  let (env, added) := (after.env, addedConstants filled.state.env after.env)
  let safe := added.toArray.map (·.2) |>.filter isSafe
  let terms := (safe.filter (!isAuxiliary ·.name)).foldl (init := #[]) fun all info => all.push info.type ++ (valueOf? info).toArray
  let mut axioms : Std.HashMap Name (Array Name) := {}
  for info in safe do
    for name in info.type.getUsedConstants ++ ((valueOf? info).map (·.getUsedConstants)).getD #[] do
      unless axioms.contains name do axioms := axioms.insert name (← nonStandardAxioms env #[name])
  let walk : Walk := {
    env, hasSorry := fun name => (axioms.getD name #[]).contains ``sorryAx
    auxiliary := fun name => (added[name]?.filter fun info => isAuxiliary name && isSafe info).bind valueOf? }
  let axiomsIn (e : Expr) := e.getUsedConstants.foldl (· ++ axioms.getD · #[]) #[]
  let stated := (safe.filter (!isAuxiliary ·.name)).foldl (· ++ axiomsIn ·.type) #[``sorryAx]
  let found := terms.foldl (fun found term => walk.parts term found) #[]
  let isFurther (name : Name) := !stated.contains name && !allows name
  let declared := (safe.map (·.name)).filter (!isAuxiliary ·)
  let own ← holesUnder env (added.toArray.map (·.1))
  let mut resting := #[]
  for (index, proof) in found do
    if let some used := (axiomsIn proof).find? isFurther then
      fail "unsound" s!"the proof depends on the axiom {used}"
    if proof.hasSorry || proof.getUsedConstants.any (walk.auxiliary · |>.any (·.hasSorry)) then
      fail "unsound" "the proof has a `sorry` of its own"
    let recursion := if filled.command.isOfKind ``Parser.Command.mutual then parts[index]?.map (namedIn filled.command · declared) else none
    let cited ← holesUnder env (proof.getUsedConstants ++ recursion.getD #[])
    if (proof.find? (· == openMark)).isSome then resting := resting.push (index, (cited ++ own).toList.eraseDups.toArray)
    else if walk.isOpen proof || !cited.isEmpty then resting := resting.push (index, cited)
  -- Lean may drop a proof, or share one that it has. Such a part is judged by its whole declaration.
  let seen := found.foldl (init := ({} : Std.HashSet Nat)) (·.insert ·.1)
  let unseen := (Array.range parts.size).filter (!seen.contains ·)
  if !unseen.isEmpty then
    if let some used := (terms.foldl (· ++ axiomsIn ·) #[]).find? isFurther then
      fail "unsound" s!"its declaration depends on the axiom {used}"
  return if hasSorry then resting ++ unseen.map (·, own) else resting

/-- `filled` has the command after `place` with `parts` in it, and then some of what follows. `old` is what the command
left as it was. Returns what it leaves now, the gate's word on it, and the parts that rest on an open hole. -/
def checkFilled (place : Place) (old : Command.State) (filled : Place) (parts : Array Part) (trustsCompiler : Bool)
    (cancel : IO.CancelToken) : RequestM (Command.State × Passed × Array (Nat × Array String)) := do
  failOnErrors "syntax" filled.parseErrors
  checkSyntax place.command filled.command parts trustsCompiler
  let isExample := (place.command.find? (·.isOfKind ``Parser.Command.example)).isSome
  let new ← filled.elaborate (nameExample filled.command) cancel
  failOnNewErrors place (← filled.withLints new.messages cancel) cancel
  let added := addedConstants place.state.env new.env
  let posed ← if isExample then place.elaborate (nameExample place.command) cancel else pure old
  let passed ← gateOnCommand place.state.env posed.env new.env
  -- The body of a `partial` definition is in no claim.
  let unsafeNames := (added.toArray.filter (!isSafe ·.2)).map (·.1)
  let hasSorry := (passed.furtherAxioms ++ (← nonStandardAxioms new.env unsafeNames)).contains ``sorryAx
  let resting ← if passed.furtherAxioms.isEmpty && !hasSorry then pure #[]
    else restingParts place filled parts hasSorry (trustsCompiler && isCompilersAxiom ·) cancel
  return (if isExample then old else new, passed, resting)

partial def shapeOf : Syntax → UInt64
  | .node _ kind parts => parts.foldl (fun all part => mixHash all (shapeOf part)) (hash kind)
  | .atom _ value => hash value
  | .ident _ _ name _ => hash name
  | .missing => 0

/-- Equal for two commands that Lean reads alike, wherever they stand. -/
def Place.shape (place : Place) : Nat := (mixHash (shapeOf place.command) (hash place.parses)).toNat

/-- The shapes of the commands in `text`, which has the header of `places`. Each is read with its place's notations. -/
def shapesIn (text : String) : List Place → Array Nat
  | [] => #[]
  | first :: later => Id.run do
    let mut place := first.inText text
    let mut shapes := #[place.shape]
    for known in later do
      place := place.next known.state
      shapes := shapes.push place.shape
    return shapes

end HierPeft
