import HierPeft.Compare
import HierPeft.Readings
/-!
Running a model's whole answer up to its theorem, and taking that to the gate. An answer either goes on from the posed
statement, or is a file of its own that states the theorem again, perhaps after the header and some helpers.
-/
open Lean Elab

namespace HierPeft

/-- What an answer is held against. -/
structure Question where
  posed : Posed
  /-- The places before the posed theorem. -/
  header : List Place
  /-- The answer may run code and use axioms, as a row that the user trusts may. -/
  isTrusted : Bool := false
  cancel : IO.CancelToken

/-- Where an answer begins to run: after `done`, with `pending` still to come from the header. -/
structure Start where
  place : Place
  done : List Place
  pending : List Place := []

/-- An answer as far as it has run. -/
structure Running where
  state : Command.State
  /-- The text of each command that has run. -/
  commands : Array String := #[]
  steps : Array StepSource := #[]
  /-- Each command that has run, with the state that it left. -/
  history : Array (Place × Command.State) := #[]

/-- The posed text up to the byte `start`, and then `commands`, is a file with the proof. -/
def accepted (passed : Passed) (start : Start) (run : Running) (theorem' : Place) : Json :=
  let steps := (declarationOf? theorem'.command).map (·.steps) |>.getD #[]
  let steps := if steps.isEmpty then #[{ range := byteRange theorem'.command }] else steps
  passed.inReply <| json% {
    start: $(if start.pending.isEmpty then none else some start.place.start), commands: $(run.commands),
    text: $(theorem'.input.fileMap.source), steps: $(run.steps ++ steps), stop: $((byteRange theorem'.command).2) }

def Question.vet (question : Question) (command : Syntax) : RequestM Unit :=
  unless question.isTrusted do requireAllowed question.posed.place.command command

/-- Nothing after the theorem runs. It may be prose that starts a line, but no more of the proof, and nothing refused. -/
def Question.checkTail (question : Question) (theorem' : Place) : RequestM Unit := do
  if (theorem'.input.fileMap.toPosition theorem'.parserAfter.pos).column > theorem'.column then
    (← theorem'.firstError? "syntax" theorem'.next.parseErrors).forM throw
  for place in if question.isTrusted then #[] else theorem'.following do
    if place.parses && !place.isAtEnd && !isRemark place.command then question.vet place.command
    else refuseCode place.command

def Running.run (run : Running) (place : Place) (cancel : IO.CancelToken) : RequestM Running := do
  let place := { place with state := run.state }
  let state ← place.elaborate (nameExample place.command) cancel (keepsRuns := true)
  (← place.firstError? "error" (← place.withLints state.messages cancel) state).forM throw
  return { run with state, commands := run.commands.push place.text, history := run.history.push (place, state) }

/-- A command of the header, which an answer can do without if it does not work here. It is vetted as the answer's own,
since the answer may have changed what it means. -/
def Running.runAgain (run : Running) (question : Question) (own : Place) : RequestM Running :=
  try question.vet own.command; return { ← run.run own question.cancel with history := run.history } catch _ => pure run

def statementTokens (command : Syntax) : Array String :=
  tokensOf <| command.rewriteBottomUp fun stx => if isValue stx then .missing else stx

/-- The posed statement may have what an answer may not, as long as nothing has run that could change its meaning. -/
def Question.vetFirst (question : Question) (command : Syntax) : RequestM Unit := do
  let some declaration := declarationOf? command | question.vet command
  if question.isTrusted || statementTokens command != statementTokens question.posed.place.command then question.vet command
  else refuseCode declaration.value

/-- Run the commands from `first` on, until one of them proves what was posed. -/
def Question.checkFile (question : Question) (start : Start) (first : Place) : RequestM Json := do
  let { posed, cancel, .. } := question
  let commands := first.commands
  let isNamed := commands.any (hasNameOf posed.place.command)
  let mut (done, pending, place) := (start.done, start.pending, Place.parse first.input first.parser start.place.state)
  let mut run : Running := { state := start.place.state }
  let mut reason := "the answer does not state the theorem"
  while !place.isAtEnd do
    if let some { own, rest, read } := if pending.any (restates · place.command) then none else repeated? done place then
      if runsAgain own (rest ++ [start.place]) then run ← run.runAgain question own
      (done, place) := (rest, read.next run.state)
      continue
    (← place.firstError? "syntax" place.parseErrors).forM throw
    let command := place.command
    unless isRemark command do
      if run.commands.isEmpty then question.vetFirst command else question.vet command
      run ← run.run place cancel
    if !(membersOf command).isEmpty then
      if !isNamed || hasNameOf posed.place.command command then
        match ← posed.claimIn place run.state cancel with
        | .error difference => reason := difference
        | .ok claim =>
          question.checkTail place
          let history := run.history
          let passed ← tryCatch (gate start.place.state.env posed.place.state.env run.state.env #[claim] fun _ => question.isTrusted)
            fun failure => do throw { failure with site := ← siteOfHoles? history }
          return accepted passed start run place
      -- A helper is one step, as a `have` is.
      unless pending.any (sameWords ·.command command) do
        run := { run with steps := run.steps.push { range := byteRange command } }
    -- What the answer leaves out of the header follows what it stood after.
    if pending.any (restates · command) then
      let later := commands.filter fun later => (byteRange later).1 > place.start
      let (omitted, rest) := (pending.eraseP (restates · command)).span fun own => !later.any (restates own)
      for own in omitted do run ← run.runAgain question own
      pending := rest
    place := place.next run.state
  fail "other_statement" reason

/-- The final check of a search: `text` is the posed statement with a proof. -/
def checkProof (posed : Posed) (text : String) (cancel : IO.CancelToken) : RequestM Json := do
  Question.checkFile { posed, header := [], cancel } { place := posed.place, done := [] } (← posed.place.withText text)

/-- `statement` is the posed declaration up to its `:=`, and `texts` are the answer's code blocks.

The chosen block is read by itself, then with the helpers of earlier blocks, and last in place of the header from the
first declaration on that it has in other words. The last of these that applies gives the reason for a failure. -/
def Question.checkAnswer (question : Question) (statement : String) (texts : List String) : RequestM Json := do
  let { posed, header, .. } := question
  let piece :: earlier := chosenPiece posed.place.command (← texts.mapM (Piece.read posed.place statement ·))
    | fail "syntax" "the answer has no proof"
  if let some error := piece.notTactics then
    unless hasSteps piece.first do throw error
  let afterHeader : Start := { place := posed.place, done := header }
  let mut first := piece.first
  let mut check := question.checkFile (if piece.goesOn then { afterHeader with done := [] } else afterHeader) first
  let helpers := helpersFor posed.place.command first.commands earlier
  unless helpers.isEmpty do
    first := posed.place.before (helpers ++ first.textUpTo first.input.fileMap.source.utf8ByteSize)
    check := tryCatch check fun _ => question.checkFile afterHeader first
  if let some index := firstReworded? header (first.commands.takeWhile (!hasNameOf posed.place.command ·)) then
    let start := { place := header[index]?.getD posed.place, done := header.take index, pending := header.drop index }
    check := tryCatch check fun _ => question.checkFile start first
  tryCatch check fun failure =>
    -- An unknown tactic parses as a term. The error of the tactic is then the one that helps.
    match failure.kind, piece.notTactics with
    | "error", some error => throw error
    | _, _ => throw failure

end HierPeft
