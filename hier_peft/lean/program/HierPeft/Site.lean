import HierPeft.Declaration
/-! Where a whole answer has gone wrong, and which goals were open there. None of it has a say in a verdict. -/
open Lean Elab

namespace HierPeft

def Place.site (place : Place) (start stop : Position) (goals : Array String := #[]) : Site :=
  { code := place.input.fileMap.source, line := start.line, column := start.column, end_line := stop.line
    end_column := stop.column, goals }

partial def goalsShownIn : MessageData → Array MessageData
  | goal@(.ofGoal _) => #[goal]
  | .withContext context inner => (goalsShownIn inner).map (.withContext context)
  | .withNamingContext context inner => (goalsShownIn inner).map (.withNamingContext context)
  | .compose first second => goalsShownIn first ++ goalsShownIn second
  | .tagged _ inner | .nest _ inner | .group inner => goalsShownIn inner
  | _ => #[]

/-- What Lean has recorded of the tactics and terms that stand in a command which was elaborated with `keepsRuns`.
Under `<;>` or `all_goals`, each has several records. -/
def recordsIn (after : Command.State) : Array (ContextInfo × Info) :=
  after.infoState.trees.foldl (init := #[]) fun records tree =>
    tree.foldInfo (init := records) fun context info records =>
      if (info.stx.getPos? (canonicalOnly := true)).isSome then records.push (context, info) else records

def printedBefore (context : ContextInfo) (run : TacticInfo) (goals : List MVarId) : IO (Array String) :=
  { context with mctx := run.mctxBefore }.runMetaM {} (goals.toArray.mapM goalText) <|> pure #[]

/-- Lean has either left its first goal as it was, or gone on with a `sorry`. -/
def hasFailed (run : TacticInfo) : Bool :=
  run.goalsBefore.head?.all fun goal =>
    let proof := (instantiateMVarsCore run.mctxAfter (.mvar goal)).1
    proof.isMVar || proof.hasSyntheticSorry

/-- The goals before the innermost tactic around a byte. -/
def goalsAt (after : Command.State) (position : Nat) : IO (Array String) := do
  let around := (recordsIn after).filterMap fun
    | (context, .ofTacticInfo run) =>
      let (start, stop) := byteRange run.stx
      if start ≤ position && position < stop then some (stop - start, context, run) else none
    | _ => none
  let least := around.foldl (min · ·.1) (around[0]?.elim 0 (·.1))
  let innermost := around.filter (·.1 == least)
  let some (_, context, run) := innermost.find? (hasFailed ·.2.2) <|> innermost[0]? | return #[]
  printedBefore context run run.goalsBefore

def goalsOfHole (context : ContextInfo) : Info → IO (Array String)
  | .ofTacticInfo run => printedBefore context run (run.goalsBefore.take 1)
  | .ofTermInfo term =>
    context.runMetaM term.lctx (do return #[← goalText (← Meta.mkFreshExprMVar (← Meta.inferType term.expr)).mvarId!]) <|> pure #[]
  | _ => pure #[]

/-- The first error of the command at `place`. `after` is what that left, if it has run. -/
def Place.firstError? (place : Place) (kind : String) (log : MessageLog) (after : Option Command.State := none) :
    IO (Option Failure) :=
  (log.toList.find? (·.severity matches .error)).mapM fun error => do
    let goals ← if error.data.hasTag (· == `Tactic.unsolvedGoals) then
        (goalsShownIn error.data).mapM fun goal => return (← goal.format).pretty (width := 100)
      else after.elim (pure #[]) (goalsAt · (place.input.fileMap.ofPosition error.pos).byteIdx)
    return { kind, message := ← error.data.toString, site := place.site error.pos (error.endPos.getD error.pos) goals }

/-- The first `sorry` of commands that have run, with the goals that all of them leave open. -/
def siteOfHoles? (commands : Array (Place × Command.State)) : IO (Option Site) := do
  let mut first : Option Site := none
  let mut goals := #[]
  for (place, after) in commands do
    let some hole := place.command.find? isHole | continue
    let position := place.input.fileMap.toPosition
    first := first <|> some (place.site (position (hole.getPos?.getD 0)) (position (hole.getTailPos?.getD 0)))
    let mut seen : Array (Nat × String) := #[]
    for (context, info) in (recordsIn after).filter (isHole ·.2.stx) do
      for goal in ← goalsOfHole context info do
        let key := ((byteRange info.stx).2, goal)
        unless seen.contains key do (seen, goals) := (seen.push key, goals.push goal)
  return first.map ({ · with goals })

end HierPeft
