import HierPeft.Gate
import HierPeft.Step
import HierPeft.Values
/-!
Looking for values at which a goal is false. Everything here builds proofs and is trusted with nothing: a
counterexample counts only once the gate has accepted a proof of the goal's negation.

The kernel evaluates, so none of the project's compiled code runs, and what is found needs no further axiom.
-/
open Lean Meta Elab

namespace HierPeft

structure Refuting where
  generator : IO.Ref StdGen
  numbers : Array Nat
  size : Nat
  /-- By proposition and the value that it should have: the proof, if it has that. -/
  decided : IO.Ref (Std.HashMap (Expr × Bool) (Option Expr))

def kernelAccepts (type proof : Expr) : MetaM Bool := do
  let declaration := Declaration.thmDecl { name := `_counterexample, levelParams := [], type, value := proof }
  let (env, options, cancel) := (← getEnv, ← getOptions, (← readThe Core.Context).cancelTk?)
  let isAccepted : Bool := by
    first
    | exact (env.toKernelEnv.addDecl options declaration cancel).isOk
    | exact (env.addDecl options declaration cancel).isOk
  Core.checkInterrupted
  return isAccepted

/-- Deciding a quantifier can take for ever, as over all words of 32 bits. One over a list or below a number cannot. -/
def isQuickToDecide (decision : Expr) : Bool :=
  !decision.getUsedConstants.any fun name => (name.toString.splitOn "DecidableForallBitVec").length > 1 ||
    (name.toString.splitOn "DecidableExistsBitVec").length > 1

/-- `none` if there is no procedure for it, and a failure if it has the other value. -/
def Refuting.decide? (refuting : Refuting) (statement : Expr) (wanted : Bool) : MetaM (Option Expr) := do
  if statement.hasFVar || statement.hasMVar then return none
  if let some known := (← refuting.decided.get)[(statement, wanted)]? then return some (← known.getDM failure)
  let .some decision ← trySynthInstance (.app (.const ``Decidable []) statement) | return none
  unless isQuickToDecide decision do return none
  let reflexive ← mkEqRefl (toExpr wanted)
  let proof := mkApp3 (.const (if wanted then ``of_decide_eq_true else ``of_decide_eq_false) []) statement decision reflexive
  let found := if ← kernelAccepts (if wanted then statement else mkNot statement) proof then some proof else none
  refuting.decided.modify (·.insert (statement, wanted) found)
  some <$> found.getDM failure

def attempts (count : Nat) (action : MetaM α) : MetaM α :=
  (List.range count).firstM fun _ => action

/-- For what still has variables, which no value can settle. -/
def byTactics (goal : MVarId) : MetaM Unit := do
  let tactic ← `(tactic| first | omega | simp_all)
  guard (← Term.TermElabM.run' (Tactic.run goal (discard (runStrictly tactic)))).isEmpty

mutual

partial def Refuting.draw (refuting : Refuting) (depth : Nat) (type : Expr) : MetaM Expr :=
  let drawing : Drawing := { refuting with prove := refuting.prove depth }
  drawing.value refuting.size type

/-- A proof of a proposition about values, by deciding it or by the rules of its predicate. -/
partial def Refuting.prove (refuting : Refuting) (depth : Nat) (statement : Expr) : MetaM Expr := do
  let depth + 1 := depth | failure
  if let some proof ← refuting.decide? (← instantiateMVars statement) true then return proof
  match ← whnf statement with
  | .forallE name domain body kind => withLocalDecl name kind domain fun argument => do
    let (goal, body) := (← mkFreshExprMVar (body.instantiate1 argument), body.instantiate1 argument)
    let vacuously : MetaM Expr := do mkFalseElim body (.app (← refuting.refute depth domain) argument)
    let byRules : MetaM Expr := do guard (!body.hasFVar); refuting.prove depth body
    let generally : MetaM Expr := do guard !(← isProp domain); byTactics goal.mvarId!; instantiateMVars goal
    mkLambdaFVars #[argument] (← (do guard (← isProp domain); vacuously) <|> byRules <|> generally)
  | type =>
    let .const name levels := type.getAppFn | failure
    (← getConstInfoInduct name).ctors.firstM fun rule => do
      let (fields, _, result) ← forallMetaTelescope (← inferType (.const rule levels))
      guard (← isDefEq result type)
      let isGuessed ← fields.anyM fun field => return !(← field.mvarId!.isAssigned) && !(← isProof field)
      attempts (if isGuessed then 4 else 1) do
        for field in fields do
          unless ← field.mvarId!.isAssigned do
            field.mvarId!.assign (← refuting.draw depth (← instantiateMVars (← inferType field)))
        instantiateMVars (mkAppN (.const rule levels) fields)

/-- A proof of its negation: by deciding it, by a value at which it fails, or by excluding each of its rules. -/
partial def Refuting.refute (refuting : Refuting) (depth : Nat) (statement : Expr) : MetaM Expr := do
  let depth + 1 := depth | failure
  if let some proof ← refuting.decide? (← instantiateMVars statement) false then return proof
  let type ← whnf statement
  withLocalDeclD `assumed type fun assumed => do
    if let .forallE _ domain body _ := type then
      return ← attempts (if ← isProp domain then 1 else 3) do
        let value ← refuting.draw depth domain
        mkLambdaFVars #[assumed] (.app (← refuting.refute depth (body.instantiate1 value).headBeta) (.app assumed value))
    let goal ← mkFreshExprMVar (mkConst ``False)
    for branch in ← goal.mvarId!.cases assumed.fvarId! do
      branch.mvarId.withContext do
        let byPremise := branch.fields.toList.firstM fun field => do
          let premise ← instantiateMVars (← inferType field)
          guard (!premise.hasFVar && (← isProp premise))
          branch.mvarId.assign (.app (← refuting.refute depth premise) field)
        let hasVariables ← branch.fields.anyM fun field => return (← instantiateMVars (← inferType field)).hasFVar
        byPremise <|> (do guard hasVariables; byTactics branch.mvarId)
    mkLambdaFVars #[assumed] (← instantiateMVars goal)

end

/-- Values for the leading variables and proofs of the hypotheses, and a refutation of what then follows. -/
partial def Refuting.instance (refuting : Refuting) (statement : Expr) (arguments : Array (Name × Expr) := #[]) :
    MetaM (Array (Name × Expr) × Expr) := do
  match statement.cleanupAnnotations.headBeta with
  | .letE _ _ value body _ => refuting.instance (body.instantiate1 value) arguments
  | .forallE name domain body _ =>
    let value ← refuting.draw 12 domain
    refuting.instance (body.instantiate1 value) (arguments.push (name, value))
  | conclusion => return (arguments, ← refuting.refute 12 conclusion)

/-- The goal as one statement, in the lowest universes in which its types can be `Nat`. -/
def statementOf (goal : MVarId) : MetaM Expr := goal.withContext do
  let asPrinted := (← getLCtx).sanitizeNames.run' { options := ← getOptions }
  let general ← withLCtx asPrinted (← getLocalInstances) do
    instantiateMVars (← mkForallFVars ((← visibleLocals).map (·.toExpr)) (← goal.getType))
  let levels := (collectLevelParams {} general).params.toList
  let isBareSort (level : Name) := (general.find? (· == .sort (.param level))).isSome
  return general.instantiateLevelParams levels (levels.map fun level => if isBareSort level then 1 else 0)

def numbersIn (e : Expr) : Array Nat :=
  (allParts #[e]).filterMap fun part => if part.isAppOfArity ``OfNat.ofNat 3 then part.appFn!.appArg!.rawNatLit? else none

def mostTrials := 600

/-- In Lean's heartbeats, so that any machine tries the same values. They take about a third of a second. -/
def mostWork := 3000000

/-- The first trial that refutes `statement`, with the proof of its negation. Small values come first. -/
def firstCounterexample (statement : Expr) : MetaM (Option (Array (Name × Expr) × Expr)) := do
  let (generator, decided, start) := (← IO.mkRef (mkStdGen 1), ← IO.mkRef {}, ← IO.getNumHeartbeats)
  let numbers := (numbersIn statement).filter (· ≤ 1000)
  for trial in [:mostTrials] do
    if (← IO.getNumHeartbeats) - start > mostWork then break
    let refuting : Refuting := { generator, decided, numbers, size := min (trial + 2).log2.pred 8 }
    let limited := withTheReader Core.Context ({ · with maxHeartbeats := mostWork / 2 }) (refuting.instance statement)
    let some (arguments, refutation) ← tryCatchRuntimeEx (some <$> withCurrHeartbeats limited) (fun _ => pure none) | continue
    let proof := Expr.lam `assumed statement (.app refutation (mkAppN (.bvar 0) (arguments.map (·.2)))) .default
    return some (arguments, ← instantiateMVars proof)
  return none

def refuteGoal (state : Paused) (cancel : IO.CancelToken) : RequestM Json := do
  let look : Tactic.TacticM (Option (Claim × Array (String × String) × Environment)) := do
    let statement ← statementOf (← Tactic.getMainGoal)
    if statement.hasMVar || statement.hasFVar then return none
    withLCtx {} #[] do
      let some (arguments, proof) ← firstCounterexample statement | return none
      let shown ← arguments.filterMapM fun (name, value) => do
        if (← isProof value) || (← isClass? (← inferType value)).isSome then return none
        return some (toString name.eraseMacroScopes ++ (if name.hasMacroScopes then "✝" else ""), ← oneLine value)
      return some ({ levelParams := [], type := mkNot statement, proof }, shown, ← getEnv)
  let some (claim, values, after) ← state.run look cancel | fail "error" "no counterexample was found"
  return (← gate state.core.env state.core.env after #[claim]).inReply (json% { values: $values })

end HierPeft
