import HierPeft.Relevance
/-! How lemmas, the rules of a predicate and hypotheses fit a goal: by its conclusion, a part of it, or its hypotheses. -/
open Lean Meta

namespace HierPeft

/-- A term that proves the conclusion, once its further hypotheses are. -/
structure Application where
  term : String
  goals : Nat
  /-- The conclusion and the hypotheses that were used leave one of its variables open. -/
  guesses : Bool
  deriving ToJson

structure Fit where
  /-- As it is written here. -/
  name : String
  /-- `hypothesis`, `rule`, `own` or `library`. -/
  kind : String
  /-- The full name of a lemma. -/
  declaration : String := ""
  is_simp : Bool := false
  /-- How many functions and predicates it has that the goal has not. -/
  foreign : Nat := 0
  application : Option Application := none
  /-- Its left side occurs in the goal. -/
  rewrites : Bool := false
  /-- Its right side occurs in the conclusion. -/
  rewrites_back : Bool := false
  /-- It, applied to hypotheses of the goal for all of its own. -/
  consequence : Option String := none
  deriving ToJson

/-- A statement with a metavariable for each of its arguments. -/
structure Opened where
  arguments : Array (Expr × BinderInfo)
  conclusion : Expr

def openStatement (type : Expr) : MetaM Opened := do
  let (arguments, kinds, conclusion) ← forallMetaTelescope type
  return { arguments := arguments.zip kinds, conclusion := conclusion.cleanupAnnotations }

def Opened.unproved (opened : Opened) : MetaM (Array Expr) :=
  opened.arguments.filterMapM fun (argument, kind) => do
    let isOpen := !kind.isInstImplicit && (← instantiateMVars argument).isMVar && (← isProof argument)
    return if isOpen then some argument else none

/-- Without unfolding, which is slow, but for the project's predicates, which are often other names for one another. -/
def isAlike (one other : Expr) : MetaM Bool := do
  if ← withReducibleAndInstances (isDefEq one other) then return true
  let env ← getEnv
  let isNamed (e : Expr) := e.getAppFn.constName?.any fun name => isOwn env name && env.find? name matches some (.defnInfo _)
  let opened (e : Expr) : MetaM Expr := if isNamed e then whnf e else pure e
  pure ((isNamed one || isNamed other) && one.getAppFn != other.getAppFn) <&&> do
    withReducibleAndInstances (isDefEq (← opened one) (← opened other))

/-- Assign the first of `locals` that fits, and with which `rest` succeeds. -/
def assume (locals : Array LocalDecl) (premise : Expr) (rest : MetaM Bool := pure true) : MetaM Bool := do
  let wanted ← instantiateMVars (← inferType premise)
  -- Any hypothesis would fit.
  if wanted.getAppFn.isMVar then return false
  locals.anyM fun entry => commitWhen do
    unless ← isAlike wanted.cleanupAnnotations (← instantiateMVars entry.type).cleanupAnnotations do return false
    premise.mvarId!.assign entry.toExpr
    rest

/-- The name with its explicit arguments, of which only hypotheses are written out. -/
def Opened.written (opened : Opened) (name : String) : MetaM String := do
  let explicit ← (opened.arguments.filter (·.2.isExplicit)).mapM fun (argument, _) => do
    let .fvar id ← instantiateMVars argument | return "_"
    if ← isProof argument then toString <$> id.getUserName else return "_"
  return " ".intercalate (name :: explicit.toList)

def Opened.guesses (opened : Opened) : MetaM Bool := do
  (← opened.unproved).anyM fun premise => return (← instantiateMVars (← inferType premise)).hasExprMVar

/-- The ways to read a statement as a proof of something: what it then proves, its suffix, and what that needs. -/
def readings (conclusion : Expr) : List (Expr × String × Option Expr) :=
  (conclusion, "", none) :: match conclusion.iff?, conclusion.eq? with
    | some (left, right), _ => [(left, ".mpr", some right), (right, ".mp", some left)]
    | _, some (_, left, right) => [(mkApp2 conclusion.appFn!.appFn! right left, ".symm", none)]
    | _, _ => []

def applicationOf (name : String) (type target : Expr) (locals : Array LocalDecl) : MetaM (Option Application) := do
  let opened ← openStatement type
  (readings opened.conclusion).findSomeM? fun (proves, suffix, needs?) => withoutModifyingState do
    if proves.getAppFn.isMVar || !(← isAlike proves target) then return none
    let further ← needs?.toArray.mapM fun (needs : Expr) => return (← mkFreshExprMVar needs, BinderInfo.default)
    let whole := { opened with arguments := opened.arguments ++ further }
    let premises ← whole.unproved
    unless ← premises.foldr (assume locals · ·) (pure true) do premises.forM (discard <| assume locals ·)
    let own ← opened.written name
    let head := if suffix.isEmpty then own else if own == name then name ++ suffix else s!"({own}){suffix}"
    let term ← { opened with arguments := further }.written head
    return some { term, goals := (← whole.unproved).size, guesses := ← whole.guesses }

def consequenceOf (name : String) (type : Expr) (locals : Array LocalDecl) : MetaM (Option String) := withoutModifyingState do
  let opened ← openStatement type
  let premises ← opened.unproved
  let isNew : MetaM Bool := do
    let concluded ← instantiateMVars opened.conclusion
    return !concluded.hasExprMVar && !(← locals.anyM fun entry => return (← instantiateMVars entry.type) == concluded)
  if premises.isEmpty || !(← premises.foldr (assume locals · ·) isNew) then return none
  some <$> opened.written name

def occursIn (parts : Array Expr) (pattern : Expr) : MetaM Bool := do
  let some head := pattern.getAppFn.constName? | return false
  let alike := parts.filter (·.isAppOfArity head pattern.getAppNumArgs)
  (alike.extract 0 16).anyM fun part =>
    -- Under a binder, having the pattern's constants must do.
    if part.hasLooseBVars then pure (pattern.getUsedConstants.all part.getUsedConstants.contains)
    else withoutModifyingState (withReducibleAndInstances (isDefEq pattern part))

def sidesOf? (statement : Expr) : Option (Expr × Expr) := statement.iff? <|> statement.eq?.map (·.2)

/-- Whether `simp` can rewrite by it in that direction: the pattern gives all variables, and the result lacks it. -/
def canRewrite (type : Expr) (isBackwards : Bool) : MetaM Bool := forallTelescope type fun arguments stated => do
  let turned (sides : Expr × Expr) := if isBackwards then (sides.2, sides.1) else sides
  let some (start, result) := (sidesOf? stated).map turned | return false
  let some (pattern, _) := (sidesOf? (← openStatement type).conclusion).map turned | return false
  let isGuessed ← arguments.anyM fun argument => do
    let (id, isData) := (argument.fvarId!, !(← isProof argument) && (← isClass? (← inferType argument)).isNone)
    return isData && result.containsFVar id && !start.containsFVar id
  return !isGuessed && !(← pure (decide (result.approxDepth > start.approxDepth)) <&&> occursIn (allParts #[result]) pattern)

/-- Whether it rewrites one of `parts`, and whether one of `concluded` from right to left. -/
def rewritesOf (type : Expr) (parts concluded : Array Expr) : MetaM (Bool × Bool) := do
  let opened ← openStatement type
  let some (left, right) := sidesOf? opened.conclusion
    | return ((← opened.unproved).isEmpty && (← occursIn parts (opened.conclusion.not?.getD opened.conclusion)), false)
  return (← occursIn parts left <&&> canRewrite type false, ← occursIn concluded right <&&> canRewrite type true)

/-- One lemma must not take long, and one that fails is merely of no use. -/
def orElseSoon (default : α) (action : MetaM α) : MetaM α :=
  withCurrHeartbeats <| withTheReader Core.Context ({ · with maxHeartbeats := 50000 }) <|
    withoutModifyingState <| tryCatchRuntimeEx action fun _ => pure default

def isPlumbing (env : Environment) (name : Name) : Bool :=
  [``Eq, ``Iff, ``Not, ``Ne, ``And, ``Or, ``True, ``False, ``Bool, ``Bool.true, ``Bool.false, ``Nat, ``OfNat.ofNat].contains name ||
    isClass env name

/-- The constant that a user's hint names here. -/
def hinted? (hint : String) : MetaM (Option Name) :=
  return (← resolveGlobalName hint.toName).findSome? fun (name, fields) => if fields.isEmpty then some name else none

def fitsOf (goal : MVarId) (hints : Array String) : MetaM (Array Fit) := goal.withContext <| withAllNamed fun _ => do
  let (env, target) := (← getEnv, (← instantiateMVars (← goal.getType)).cleanupAnnotations)
  let locals := (← hypotheses).reverse
  let (parts, concluded) := (← partsOfGoal target, allParts #[target])
  let known := constantsBehind env (← constantsOf goal)
  let complete (fit : Fit) (type : Expr) (locals : Array LocalDecl) : MetaM Fit := do
    let application ← orElseSoon none (applicationOf fit.name type target locals)
    if fit.kind == "rule" then return { fit with application }
    let consequence ← orElseSoon none (consequenceOf fit.name type locals)
    let (rewrites, rewrites_back) ← orElseSoon (false, false) (rewritesOf type parts concluded)
    return { fit with application, consequence, rewrites, rewrites_back }
  let ofConstant (kind : String) (constant : Name) : MetaM (Option Fit) := do
    let some name ← writtenName? constant | return none
    let is_simp := (← getSimpTheorems).isLemma (.decl constant)
    let declaration := toString ((privateToUserName? constant).getD constant)
    let type ← inferType (← mkConstWithFreshMVarLevels constant)
    let foreign ← (subjectsOf type).filterM fun name => return !known.contains name && !isPlumbing env name && !(← isInstance name)
    some <$> complete { name, kind, declaration, is_simp, foreign := foreign.size } type locals
  let general ← locals.filterM fun entry => return (← instantiateMVars entry.type).cleanupAnnotations.isForall
  let own ← general.mapM fun entry => do
    complete { name := toString entry.userName, kind := "hypothesis" } (← instantiateMVars entry.type)
      (locals.filter (·.fvarId != entry.fvarId))
  let rules := match (← orElseSoon target (whnf target)).getAppFn.constName?.bind env.find? with
    | some (.inductInfo info) => if info.ctors.length > 1 then info.ctors.toArray else #[]
    | _ => #[]
  let hinted ← hints.filterMapM hinted?
  let relevant ← relevantTheorems target.getUsedConstants (← constantsOf goal) 70 40
  let lemmas ← (distinct (hinted ++ relevant)).filterMapM fun name =>
    if hinted.contains name then (·.map ({ · with foreign := 0 })) <$> ofConstant "own" name
    else ofConstant (if isOwn env name then "own" else "library") name
  return own ++ (← rules.filterMapM (ofConstant "rule")) ++ lemmas

end HierPeft
