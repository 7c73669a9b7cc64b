import HierPeft.Goals
/-! What automation chooses its tactics by. The editor's tactic gets a copy of this namespace. -/
open Lean Elab

namespace HierPeft

structure Unfoldable where
  /-- As it is written here. -/
  name : String
  /-- A large library has lemmas to use in place of its definitions. -/
  is_own : Bool
  is_recursive : Bool
  /-- The goal itself mentions it, and not only another definition. -/
  is_direct : Bool
  /-- It is recursive and matches no pattern, so `simp` would unfold it for ever. -/
  is_endless : Bool
  /-- Its body has an `if` or a `match`. -/
  has_cases : Bool
  has_loop : Bool
  /-- The goal's terms in which it has all of its arguments. -/
  calls : Array String
  deriving ToJson

/-- An inductive predicate of the project's own. -/
structure Predicate where
  name : String
  rules : Array String
  deriving ToJson

/-- A local of an inductive type. -/
structure Splittable where
  name : String
  is_proof : Bool
  is_recursive : Bool
  is_in_conclusion : Bool
  is_in_hypothesis : Bool
  /-- One of the goal's functions matches on it. -/
  is_awaited : Bool
  /-- The other variables that stand beside it, which an induction on this one can generalize. -/
  others : Array String
  /-- The last part of its type's name. -/
  type : String
  constructors : Nat
  /-- Those indices of its type that are no variables, which `induction` refuses. -/
  fixed_indices : Array String
  /-- How many of its type's indices are constructors, and so rule some cases out. -/
  patterns : Nat
  deriving ToJson

structure Facts where
  mentions : Array String
  definitions : Array Unfoldable
  predicates : Array Predicate
  splittable : Array Splittable
  /-- Names for what `intro` would bring in. -/
  binders : Array String
  /-- The conclusion itself is a `∀` or an implication. -/
  is_general : Bool
  /-- Those of a library's tactics that are imported. -/
  tactics : Array String
  /-- Names for the locals that `rename_i` would rename, in their order. All other fields use these. -/
  unnamed : Array String
  conclusion : String
  /-- The conclusion's outermost constant, behind the project's definitions. -/
  head : String
  /-- If the conclusion is an `∃`: the goal's terms of that type. -/
  witnesses : Array String
  /-- The hypotheses with an `if` or a `match`. -/
  branching : Array String
  /-- Terms that are no variables, and whose constructor decides what a `match` or a `do` block does. -/
  scrutinized : Array String
  /-- The theorems of the `mutual` block that is being proved. -/
  siblings : Array String
  deriving ToJson

section
open Meta

def oneLine (e : Expr) : MetaM String := return (← ppExpr e).pretty (width := 100000)

/-- How a constant is named here, unless it cannot be, as a private one of another module. -/
def writtenName? (name : Name) : MetaM (Option String) := do
  let known := (privateToUserName? name).getD name
  if known.isInternalDetail || !(← resolveGlobalName known).any (·.1 == name) then return none
  let short ← unresolveNameGlobalAvoidingLocals name
  return some (toString (if isPrivateName short then known else short))

def visibleLocals : MetaM (Array LocalDecl) :=
  return (← getLCtx).foldl (init := #[]) fun all entry => if entry.isImplementationDetail then all else all.push entry

def hypotheses : MetaM (Array LocalDecl) := do (← visibleLocals).filterM (isProp ·.type)

def unusedName (stem : String) (isTaken : String → Bool) : String :=
  let choices := (List.range 200).map fun number => if number == 0 then stem else s!"{stem}{number}"
  (choices.find? (!isTaken ·)).getD "_"

/-- Run `action` with a name for each local that has none, or whose name a later one hides. -/
def withAllNamed (action : Array String → MetaM α) : MetaM α := do
  let before ← getLCtx
  let mut (context, names) := (before, #[])
  for entry in ← visibleLocals do
    if entry.userName.hasMacroScopes || (before.findFromUserName? entry.userName).any (·.fvarId != entry.fvarId) then
      let given := toString entry.userName.eraseMacroScopes
      let isHypothesis := (← isClass? entry.type).isNone && (← isProp entry.type)
      let stem := if given.endsWith "ih" then "ih" else if isHypothesis then "h"
        else if given.startsWith "_" || given.contains '.' then "x" else given
      let name := unusedName stem (context.usesUserName ·.toName)
      (context, names) := (context.setUserName entry.fvarId name.toName, names.push name)
  withLCtx context (← getLocalInstances) (action names)

/-- The applications, constants and variables in some terms, outermost first. -/
partial def allParts (terms : Array Expr) : Array Expr := (terms.foldl visit (#[], {})).1
where
  visit (state : Array Expr × Std.HashSet Expr) (e : Expr) : Array Expr × Std.HashSet Expr :=
    if state.2.contains e || state.2.size > 2000 then state else
    let (found, seen) := (state.1, state.2.insert e)
    match e with
    | .app .. | .const .. | .fvar _ => e.getAppArgs.foldl visit (found.push e, seen)
    | .forallE _ type body _ | .lam _ type body _ => visit (visit (found, seen) type) body
    | .letE _ _ value body _ => visit (visit (found, seen) value) body
    | .mdata _ inner | .proj _ _ inner => visit (found, seen) inner
    | _ => (found, seen)

/-- Of the conclusion, and then of the hypotheses, the last first. -/
def partsOfGoal (conclusion : Expr) : MetaM (Array Expr) :=
  return allParts (#[conclusion] ++ (← (← hypotheses).reverse.mapM (instantiateMVars ·.type)))

def branches (env : Environment) (e : Expr) : Bool :=
  e.getUsedConstants.any fun name => [``ite, ``dite, ``cond].contains name || isMatcherCore env name

/-- The goal's constants, then those of the project's definitions among them, and so on. -/
def constantsBehind (env : Environment) (direct : Array Name) : Array Name := Id.run do
  let mut found := direct
  for index in [:400] do
    let some name := found[index]? | break
    -- Also through hidden ones, in which Lean keeps the body of a recursive definition.
    if let some (.defnInfo info) := env.find? name then
      if isOwn env name then found := found ++ info.value.getUsedConstants.filter (!found.contains ·)
  return found.extract 0 400

/-- The numbers of the arguments in which a definition's equations have patterns. -/
def matchedArguments (definition : Name) : MetaM (Array Nat) := do
  ((← getEqnsFor? definition).getD #[]).flatMapM fun equation => do
    forallTelescope (← getConstInfo equation).type fun _ stated => do
      let arguments := (stated.eq?.map (·.2.1.getAppArgs)).getD #[]
      return (Array.range arguments.size).filter (!arguments[·]!.isFVar)

/-- The terms on whose constructor it depends how one of the project's functions goes on. -/
def awaitedIn (parts : Array Expr) : MetaM (Array Expr) := do
  let env ← getEnv
  let functions := distinct (parts.filterMap (·.getAppFn.constName?)) |>.filter (isOwn env)
  functions.flatMapM fun name => do
    unless env.find? name matches some (.defnInfo _) && !env.isProjectionFn name && !(← isInstance name) do return #[]
    let matched ← matchedArguments name
    return (parts.filter (·.isAppOf name)).flatMap fun call => matched.filterMap (call.getAppArgs[·]?)

def unfoldablesOf (direct behind : Array Name) (parts : Array Expr) : MetaM (Array Unfoldable) := do
  let env ← getEnv
  behind.filterMapM fun name => do
    let some (.defnInfo info) := env.find? name | return none
    let (is_own, is_direct) := (isOwn env name, direct.contains name)
    let isType := info.type.getForallBody.isSort && !info.type.getForallBody.isProp
    if !(is_own || is_direct) || isType || env.isProjectionFn name || isAuxRecursor env name then return none
    if isAuxRecursor env name.getPrefix || (← isInstance name) || (← isInstance name.getPrefix) then return none
    let some written ← writtenName? name | return none
    let calls ← (parts.filter (is_own && ·.isAppOf name)).filterM fun call => return !(← inferType call).isForall
    let is_recursive ← isRecursiveDefinition name
    let is_endless ← pure (is_own && is_recursive) <&&> (·.isEmpty) <$> matchedArguments name
    return some {
      name := written, is_own, is_direct, is_recursive, is_endless
      has_cases := branches env info.value, has_loop := info.value.getUsedConstants.any [``forIn, ``forIn'].contains
      calls := ← (calls.extract 0 3).mapM oneLine }

def predicatesOf (behind : Array Name) : MetaM (Array Predicate) := do
  let env ← getEnv
  let inductive? (name : Name) := if let some (.inductInfo info) := env.find? name then some info else none
  let family := distinct ((behind.filterMap inductive?).flatMap (·.all.toArray))
  (family.filterMap inductive?).filterMapM fun info => do
    unless isOwn env info.name && info.type.getForallBody.isProp && !isClass env info.name do return none
    let some name ← writtenName? info.name | return none
    return some { name, rules := ← info.ctors.toArray.filterMapM writtenName? }

def splittablesOf (conclusion : Expr) (awaited : Array Expr) : MetaM (Array Splittable) := do
  let env ← getEnv
  let locals ← (← visibleLocals).filterM fun entry => return !entry.isLet && (← isClass? entry.type).isNone
  let premises ← (← hypotheses).mapM (instantiateMVars ·.type)
  locals.filterMapM fun entry => do
    let is_proof ← isProp entry.type
    let stated := (← instantiateMVars entry.type).cleanupAnnotations
    let type ← if !is_proof || stated.getAppFn.constName?.any (isOwn env) then whnf stated else whnfR stated
    let some (.inductInfo info) := type.getAppFn.constName?.bind env.find? | return none
    if [``Eq, ``HEq, ``Iff, ``True].contains info.name then return none
    let indices := type.getAppArgs.extract info.numParams type.getAppNumArgs
    -- An induction takes along the hypotheses about its variable or its indices.
    let moving := (indices.filter (·.isFVar)).push entry.toExpr |>.map (·.fvarId!)
    let beside := (premises.filter fun premise => moving.any premise.containsFVar).push conclusion
    let others ← locals.filterM fun other => do
      if other.fvarId == entry.fvarId || !beside.any (·.containsFVar other.fvarId) || type.containsFVar other.fvarId then return false
      let type ← instantiateMVars other.type
      return !(type.isSort || type.isForall || type.containsFVar entry.fvarId || (← isProp type))
    return some {
      name := toString entry.userName, is_proof, is_recursive := info.isRec, constructors := info.ctors.length
      type := toString (info.name.componentsRev.headD .anonymous)
      is_in_conclusion := conclusion.containsFVar entry.fvarId, others := others.map (toString ·.userName)
      is_in_hypothesis := premises.any (·.containsFVar entry.fvarId), is_awaited := awaited.contains entry.toExpr
      fixed_indices := ← (indices.filter (!·.isFVar)).mapM oneLine
      patterns := (← indices.filterM fun index => return (← isConstructorApp' index)).size }

/-- Those that a definition hides count only if there are no others. -/
def bindersOf (conclusion : Expr) : MetaM (Array String) := do
  let context ← getLCtx
  forallTelescope (← whnf conclusion) fun binders _ => binders.foldlM (init := #[]) fun names binder => do
    let entry ← binder.fvarId!.getDecl
    let isProof ← isProp entry.type
    let stem := if !entry.userName.hasMacroScopes then toString entry.userName else if isProof then "h" else "x"
    return names.push (unusedName stem fun name => names.contains name || context.usesUserName name.toName)

/-- Variables first, and then small terms before large ones. -/
def witnessesOf (conclusion : Expr) (parts : Array Expr) : MetaM (Array String) := do
  let some (type, _) := (← whnf conclusion).app2? ``Exists | return #[]
  let bySize := ((parts.filter (!·.isFVar)).toList.mergeSort (·.approxDepth ≤ ·.approxDepth)).toArray
  let terms := (← visibleLocals).reverse.map (·.toExpr) ++ bySize
  let fitting ← terms.filterM fun term => do withReducible (withNewMCtxDepth (isDefEq (← inferType term) type))
  (fitting.extract 0 10).mapM oneLine

def scrutinizedIn (parts : Array Expr) : MetaM (Array String) := do
  let env ← getEnv
  let deciding := parts.flatMap fun part => match part.getAppFn.constName? with
    | some ``Bind.bind => part.getAppArgs.extract 4 5
    | some ``Functor.map => part.getAppArgs.extract 5 6
    | some name => if isMatcherCore env name || [`Option, `Except].contains name.getPrefix then part.getAppArgs else #[]
    | none => #[]
  let terms ← (parts.filter fun part => part.isApp && deciding.contains part).filterM fun part => do
    return !(← isConstructorApp part) && (← whnf (← inferType part)).getAppFn.constName?.any [``Option, ``Except].contains
  (terms.extract 0 3).mapM oneLine

def libraryTactics : Array String := #["norm_num", "ring", "linarith", "positivity", "tauto", "abel", "field_simp",
  "gcongr", "nlinarith", "aesop"]

/-- Lean can parse these without the imports that they need. -/
def tacticsByConstant : Array (String × Name) :=
  #[("mvcgen", `Std.Do.Spec.forIn_list), ("bv_decide", `Std.Tactic.BVDecide.Reflect.verifyBVExpr)]

def factsOf (goal : MVarId) : MetaM Facts := goal.withContext <| withAllNamed fun unnamed => do
  let (env, conclusion) := (← getEnv, (← instantiateMVars (← goal.getType)).cleanupAnnotations)
  let (direct, parts) := (← constantsOf goal, (← partsOfGoal conclusion).filter (!·.hasLooseBVars))
  let behind := constantsBehind env direct
  let parses (tactic : String) := (Parser.runParserCategory env `tactic tactic).isOk
  let head ← if conclusion.getAppFn.constName?.any (isOwn env) then whnf conclusion else pure conclusion
  let recursion := (← getLCtx).foldl (init := #[]) fun all entry => if entry.isAuxDecl then all.push entry else all
  return {
    mentions := direct.map toString, definitions := ← unfoldablesOf direct behind parts
    predicates := ← predicatesOf behind, splittable := ← splittablesOf conclusion (← awaitedIn parts)
    binders := ← bindersOf conclusion, is_general := conclusion.isForall, witnesses := ← witnessesOf conclusion parts
    tactics := (libraryTactics ++ (tacticsByConstant.filter (env.contains ·.2)).map (·.1)).filter parses
    unnamed, conclusion := ← oneLine conclusion, head := toString (head.getAppFn.constName?.getD .anonymous)
    branching := ← (← hypotheses).filterMapM fun entry =>
      return if branches env (← instantiateMVars entry.type) then some (toString entry.userName) else none
    scrutinized := ← scrutinizedIn parts
    siblings := if recursion.size > 1 then recursion.map (toString ·.userName) else #[] }

end

end HierPeft
