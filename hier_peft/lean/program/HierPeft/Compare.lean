import HierPeft.Pose
/-!
Whether an answer's theorem states what was posed.

The two types must be the same term. Only what nobody writes down may differ, if it is definitionally equal: instances,
proofs inside the statement, and the auxiliary definitions of a `match`. So `42 = 42` is not `6 * 7 = 42`. This only
finds the claim, or a message that says what differs. The gate has the last word.
-/
open Lean Elab Meta

namespace HierPeft

/-- The first two parts that differ, as a message. -/
partial def difference? (before : Environment) (posed answered : Expr) : MetaM (Option MessageData) := do
  let (posed, answered) := (posed.consumeMData, answered.consumeMData)
  if posed == answered then return none
  let isUnwritten ← isProof posed <||> (Option.isSome <$> (isClass? (← inferType posed)))
  let differ : MetaM (Option MessageData) :=
    withOptions (·.setBool `pp.notation false |>.setBool `pp.explicit isUnwritten) do
      addMessageContextFull m!"it has `{answered}` for `{posed}`"
  if isUnwritten || posed.isSort || posed.isConst && posed.constName? == answered.constName? then
    if ← withTransparency .all (isDefEq posed answered) then return none else return ← differ
  if let .const name levels := answered then
    if !before.constants.contains name && (isAuxiliary name || (← isMatcher name)) then
      let info ← getConstInfo name
      if let some value := valueOf? info then
        return ← difference? before posed (value.instantiateLevelParams info.levelParams levels)
  match posed, answered with
  | .app .., .app .. =>
    if posed.getAppNumArgs != answered.getAppNumArgs then differ else
    let pairs := #[(posed.getAppFn, answered.getAppFn)] ++ posed.getAppArgs.zip answered.getAppArgs
    pairs.findSomeM? fun (left, right) => difference? before left right
  | .forallE name type body _, .forallE _ type' body' _ | .lam name type body _, .lam _ type' body' _ =>
    inBinder name type body type' body'
  | .letE name type value body _, .letE _ type' value' body' _ =>
    if let some found ← difference? before value value' then return found
    if let some found ← difference? before type type' then return found
    withLetDecl name type value fun x => difference? before (body.instantiate1 x) (body'.instantiate1 x)
  | .proj _ index inner, .proj _ index' inner' => if index == index' then difference? before inner inner' else differ
  | _, _ => differ
where
  inBinder (name : Name) (type body type' body' : Expr) : MetaM (Option MessageData) := do
    if let some found ← difference? before type type' then return found
    withLocalDeclD name type fun x => difference? before (body.instantiate1 x) (body'.instantiate1 x)

def arity : Expr → Nat
  | .forallE _ _ body _ => arity body + 1
  | _ => 0

/-- `proof` as one of the `posed` type, or else how the two differ. It may lack `spare` of the leading variables. -/
partial def fitted (before : Environment) (posed proof : Expr) (spare : Nat) : MetaM (Except MessageData Expr) := do
  let answered ← inferType proof
  match spare, posed with
  | spare + 1, .forallE name type body _ =>
    withLocalDeclD name type fun x => do
      let isTaken := answered.isForall && answered.bindingName! == name
      let inner ← if isTaken then fitted before (body.instantiate1 x) (.app proof x) (spare + 1)
        else fitted before (body.instantiate1 x) proof spare
      let .ok inner := inner | return inner
      return .ok (← mkLambdaFVars #[x] inner)
  | _, _ => return (← difference? before posed answered).elim (.ok proof) .error

/-- The claim that `answered` proves what was posed; or else how the two statements differ. -/
def Posed.provedBy (posed : Posed) (answered : ConstantInfo) : MetaM (Except String Claim) := do
  let levelParams := posed.info.levelParams
  let hasSameNames := answered.levelParams.all levelParams.contains
  let constant := Expr.const answered.name ((if hasSameNames then answered.levelParams else levelParams).map .param)
  -- An `example` takes only the `variable`s that its proof uses.
  let spare := min (arity posed.type - arity answered.type) posed.place.state.scopes.head!.varUIds.size
  let proof ←
    if !hasSameNames && answered.levelParams.length != levelParams.length then pure (.error m!"it has other universes")
    else if hasSameNames && answered.type == posed.info.type then pure (.ok constant)
    else fitted posed.place.state.env posed.type constant spare
  match proof with
  | .ok proof => return .ok { levelParams, type := posed.type, proof }
  | .error found =>
    let message := m!"the answer proves `{answered.type}`, which is not the posed statement: {found}"
    return .error (← (← addMessageContextFull message).toString)

/-- Among the constants that the command after `place` added, a proof of what was posed; or else what it states instead. -/
def Posed.claimIn (posed : Posed) (place : Place) (after : Command.State) (cancel : IO.CancelToken) :
    RequestM (Except String Claim) := do
  let added := (addedConstants place.state.env after.env).toArray.map (·.2) |>.filter isSafe
  -- Auxiliary constants extend the declaration's name, so the last message is about the declaration itself.
  let added := added.qsort fun first second => (userName first.name).getNumParts > (userName second.name).getNumParts
  let search : MetaM (Except String Claim) :=
    added.foldlM (init := .error "the answer does not state the theorem") fun found info =>
      if found.toBool then pure found else posed.provedBy info
  return (← { place with state := after }.run (Command.liftTermElabM search) cancel).1

end HierPeft
