import HierPeft.Allowed
import HierPeft.Compare
/-!
Checking a model's whole answer. It either goes on from the posed statement, or is a file of its own that states the
theorem again, perhaps after the header and some helpers.
-/
open Lean Elab

namespace HierPeft

/-- The ranges are those of `text`. `commands` were elaborated, and the last of them is the theorem. -/
structure Accepted where
  text : String
  commands : Array (Nat × Nat)
  steps : Array StepSource
  deriving ToJson

/-- The first command of a text after its imports, which cannot change the environment that was posed. -/
def Place.beforeFile (place : Place) (text : String) : IO Place := do
  let input := inputOf text place.input.fileName
  return Place.parse input (← Parser.parseHeader input).2.1 place.state

/-- Where an answer has no code block, prose may come before the first command that starts a line. -/
def Place.afterProse (first : Place) : Place :=
  if first.parses then first else
  match (#[first] ++ first.following).find? fun place => place.column == 0 && !place.isAtEnd with
  | some place => Place.parse first.input { first.parser with pos := place.command.getPos?.getD 0 } first.state
  | none => first

def declarationsFrom (first : Place) : Array Syntax :=
  (#[first] ++ first.following).map (·.command) |>.filter fun command => (declarationOf? command).isSome

def hasNameOf (posed command : Syntax) : Bool :=
  let lastPart (command : Syntax) := (nameOf? command).bind (·.components.getLast?)
  (lastPart posed).isSome && lastPart posed == lastPart command

/-- Nothing after the theorem runs. It may be prose that starts a line, but no more of the proof, and nothing refused. -/
def checkTail (posed : Syntax) (theorem' : Place) : RequestM Unit := do
  let next := theorem'.next
  if let some error := next.parseErrors.toList.head? then
    if (theorem'.input.fileMap.toPosition theorem'.parserAfter.pos).column > theorem'.column then
      fail "syntax" (← error.data.toString)
  for place in theorem'.following do
    if place.parses && !place.isAtEnd && !isRemark place.command then requireAllowed posed place.command
    else refuseCode place.command

/-- The posed `statement` with `proof` after it: as tactics, as tactics that lack their indentation, or as a term. -/
def continuations (place : Place) (statement proof : String) : List Place :=
  let indented := ("\n" ++ proof).replace "\n" ("\n".pushn ' ' (place.column + 2))
  [":= by\n" ++ proof, ":= by" ++ indented, ":=" ++ indented, indented].map fun value => place.before (statement ++ value)

def hasSteps (place : Place) : Bool :=
  place.parses && (declarationOf? place.command).any (!·.steps.isEmpty)

def checkContinuation (place : Place) (statement proof : String) (cancel : IO.CancelToken) : RequestM Accepted := do
  let readings := continuations place statement proof
  -- An unknown tactic parses as a term. The error of the tactic is then the one that helps.
  let asTactics := readings.take 2
  let some theorem' := readings.find? hasSteps
    | asTactics.forM (failOnErrors "syntax" ·.parseErrors); fail "syntax" "the answer has no proof"
  checkTail place.command theorem'
  try checkProof theorem' cancel catch failure =>
    if failure.kind == "error" && !asTactics.any hasSteps then asTactics.forM (failOnErrors "syntax" ·.parseErrors)
    throw failure
  let steps := (declarationOf? theorem'.command).map (·.steps) |>.getD #[]
  return { text := theorem'.input.fileMap.source, commands := #[byteRange theorem'.command], steps }

/-- If the answer's next command repeats one of the `header`, which has run already: the rest of both. -/
def skipRepeated? (header : List Place) (place : Place) : Option (List Place × Place) := do
  -- Read as the header's next command was, it may use a notation that has gone out of scope since.
  let inOrder := Place.parse place.input place.parser (← header.head?).state
  if inOrder.parses && tokensOf inOrder.command == tokensOf (← header.head?).command then
    return (header.tail, inOrder.next place.state)
  -- The header may have had these in a section that has ended, and they do no harm twice.
  guard (place.parses && ![``Parser.Command.open, ``Parser.Command.set_option].contains place.command.getKind)
  let tokens := tokensOf place.command
  let _ :: rest := header.dropWhile (fun own => !own.command.isOfKind place.command.getKind || tokensOf own.command != tokens)
    | none
  return (rest, place.next)

/-- Among the constants that one command added, a proof of what was posed; or else what the command states instead. -/
def findClaim (posed : Posed) (start : Environment) (place : Place) (after : Command.State) (cancel : IO.CancelToken) :
    RequestM (Except String ConstantInfo) := do
  let added := (addedConstants place.state.env after.env).toArray.map (·.2)
  -- Auxiliary constants extend the declaration's name, so the last message is about the declaration itself.
  let depth (info : ConstantInfo) := ((privateToUserName? info.name).getD info.name).getNumParts
  let added := added.qsort (depth · > depth ·)
  let search : MetaM (Except String ConstantInfo) :=
    added.foldlM (init := .error "the answer does not state the theorem") fun found info =>
      if found.toBool then pure found else posed.provedBy start info
  return (← { place with state := after }.run (Command.liftTermElabM search) cancel).1

def checkFile (posedAt : Place) (header : List Place) (statement : String) (first : Place) (cancel : IO.CancelToken) :
    RequestM Accepted := do
  let reference ← posedAt.withText (statement ++ ":= by sorry")
  let posed ← pose reference cancel
  let signature (command : Syntax) := tokensOf <| command.rewriteBottomUp fun stx => if isValue stx then .missing else stx
  let (start, text) := (posedAt.state.env, first.input.fileMap.source)
  let isNamed := (declarationsFrom first).any (hasNameOf reference.command)
  let mut (header, place) := (header, first)
  let mut (commands, helpers) : Array (Nat × Nat) × Array StepSource := (#[], #[])
  let mut reason := "the answer does not state the theorem"
  while !place.isAtEnd do
    if let some rest := skipRepeated? header place then
      (header, place) := rest
      continue
    failOnErrors "syntax" place.parseErrors
    if isRemark place.command then
      place := place.next
      continue
    requireAllowed reference.command place.command
    let steps := (declarationOf? place.command).map (·.steps) |>.getD #[]
    -- An `example` takes the variables that its proof uses, so only its text can show that it is the posed one.
    if commands.isEmpty && signature place.command == signature reference.command then
      checkTail reference.command place
      checkProof place cancel
      return { text, commands := #[byteRange place.command], steps }
    let after ← place.elaborate (nameExample place.command) cancel
    failOnErrors "error" (← place.withLints after.messages cancel)
    commands := commands.push (byteRange place.command)
    if declares place.command then
      if !isNamed || hasNameOf reference.command place.command || place.command.isOfKind ``Parser.Command.mutual then
        match ← findClaim posed start place after cancel with
        | .error difference => reason := difference
        | .ok claim =>
          checkTail reference.command place
          checkAdded start after.env [claim]
          let steps := if steps.isEmpty then #[{ range := byteRange place.command }] else steps
          return { text, commands, steps := helpers ++ steps }
      -- A helper is one step, as a `have` is.
      helpers := helpers.push { range := byteRange place.command }
    place := place.next after
  fail "other_statement" reason

structure Piece where
  text : String
  isTactics : Bool
  first : Place
  declarations : Array Syntax

/-- `statement` is the declaration after `place` up to its `:=`, and `header` has the places before it.

`pieces` are the answer's code blocks. Only one is checked, so that an answer is one try: the last that names the
theorem, or else the last that is a proof or declares something. -/
def checkAnswer (place : Place) (header : List Place) (statement : String) (pieces : Array String)
    (cancel : IO.CancelToken) : RequestM Accepted := do
  let pieces : Array Piece ← pieces.reverse.mapM fun text => do
    let first ← place.beforeFile text
    -- A model may ramble on to another theorem after its tactics.
    let isTactics := !first.parses && (continuations place statement text |>.take 2).any hasSteps
    return { text, isTactics, first := first.afterProse, declarations := if isTactics then #[] else declarationsFrom first }
  let some piece := pieces.find? (·.declarations.any (hasNameOf place.command))
      <|> pieces.find? (fun piece => piece.isTactics || !piece.declarations.isEmpty) <|> pieces[0]?
    | fail "syntax" "the answer has no proof"
  if piece.declarations.isEmpty then checkContinuation place statement piece.text cancel
  else checkFile place header statement piece.first cancel

end HierPeft
