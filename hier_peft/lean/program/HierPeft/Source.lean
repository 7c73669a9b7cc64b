import HierPeft.Basic
/-! Walking through a file, one command at a time. Each stop is a value that can be returned to. -/
open Lean Elab

namespace HierPeft

/-- A point between two commands: all that was elaborated before it, and the parsed command after it. -/
structure Place where
  input : Parser.InputContext
  state : Command.State
  command : Syntax
  parseErrors : MessageLog
  parser : Parser.ModuleParserState
  parserAfter : Parser.ModuleParserState

def Place.parse (input : Parser.InputContext) (parser : Parser.ModuleParserState) (state : Command.State) : Place :=
  let scope := state.scopes.head!
  let context : Parser.ParserModuleContext :=
    { env := state.env, options := scope.opts, currNamespace := scope.currNamespace, openDecls := scope.openDecls }
  let (command, parserAfter, parseErrors) := Parser.parseCommand input context parser {}
  { input, state, command, parseErrors, parser, parserAfter }

/-- The same point in another text, which must not differ before it. -/
def Place.inText (place : Place) (text : String) : Place :=
  Place.parse (Parser.mkInputContext text place.input.fileName) place.parser place.state

/-- The same point, followed by `text` instead, which must be exactly one command. -/
def Place.withText (place : Place) (text : String) : RequestM Place := do
  let replaced := Place.parse (Parser.mkInputContext text place.input.fileName) {} place.state
  failOnErrors "syntax" replaced.parseErrors
  let rest := Place.parse replaced.input replaced.parserAfter place.state
  unless rest.command.isOfKind ``Parser.Command.eoi && !rest.parseErrors.hasErrors do
    fail "syntax" "unexpected text after the proof"
  return replaced

def Place.elaborate (place : Place) (command : Syntax) (cancel : IO.CancelToken) : RequestM Command.State := do
  let context : Command.Context := {
    cmdPos := command.getPos?.getD 0, fileName := place.input.fileName, fileMap := place.input.fileMap
    snap? := none, cancelTk? := some cancel }
  -- Elaborated in the background, a false proof would report its error after our reply.
  let scopes := place.state.scopes.map fun scope => { scope with opts := scope.opts.setBool `Elab.async false }
  let state := { place.state with scopes, messages := {}, infoState := { enabled := false }, snapshotTasks := #[] }
  -- Unlike `elabCommandTopLevel`, this runs no linters.
  match ← ((withLogging (Command.elabCommand command)) context |>.run state).toBaseIO with
  | .ok (_, after) => return { after with messages := place.parseErrors ++ after.messages }
  | .error error => fail "error" (← error.toMessageData.toString)

/-- A process imports once: Lean cannot unload modules, and a second import would copy them into memory. -/
initialize imported : IO.Ref (Option (String × Environment)) ← IO.mkRef none

def importOnce (header : TSyntax ``Parser.Module.header) (input : Parser.InputContext) (options : Options)
    (module : Name) : RequestM Environment := do
  let tokens := header.raw.topDown.stx.rewriteBottomUp (·.setInfo .none) |> toString
  if let some (earlier, env) ← imported.get then
    if earlier == tokens then return env.setMainModule module else fail "other_imports" ""
  for dependency in headerToImports header do
    let file? ← (← searchPathRef.get).findWithExt "olean" dependency.module
    unless ← (file?.mapM (·.pathExists) <&> (·.getD false) : IO Bool) do
      fail "missing_import" dependency.module.toString
  unsafe enableInitializersExecution
  let (env, log) ← processHeader header options {} input (trustLevel := 1024) (leakEnv := true)
  failOnErrors "error" log
  imported.set (some (tokens, env))
  return env.setMainModule module

/-- The first place of a text, and the range of its imports. -/
def openSource (text fileName : String) (module : Name) (options : Options) : RequestM (Place × Nat × Nat) := do
  let input := Parser.mkInputContext text fileName
  let (header, parser, log) ← Parser.parseHeader input
  failOnErrors "syntax" log
  let state := Command.mkState (← importOnce header input options module) {} options
  return (Place.parse input parser state, byteRange header)

/-- The parts of `theorem name : statement := value` and its like. -/
structure Declaration where
  keyword : String
  name? : Option Name
  value : Syntax

/-- Goes by shape, not by kind, so that Mathlib's `lemma` is found too. -/
partial def declarationOf? (command : Syntax) : Option Declaration := do
  if command.isOfKind ``Parser.Command.in then
    return ← declarationOf? command[2]
  guard (command[0].isOfKind ``Parser.Command.declModifiers)
  let parts := command[1].getArgs
  let keyword ← parts.find? (·.isAtom)
  let value ← parts.find? fun part =>
    [``Parser.Command.declValSimple, ``Parser.Command.declValEqns, ``Parser.Command.whereStructInst].contains part.getKind
  let name? := parts.find? (·.isOfKind ``Parser.Command.declId) |>.map (·[0].getId)
  return { keyword := keyword.getAtomVal, name?, value }

/-- The `by` blocks of a proof, by number. Block 0 is the whole proof, so a term has none with that number. -/
partial def Declaration.blocks (declaration : Declaration) : Array (Nat × Syntax) :=
  let first := if declaration.value[1].isOfKind ``Parser.Term.byTactic then 0 else 1
  (collect #[] declaration.value).mapIdx fun index block => (first + index, block)
where
  collect (found : Array Syntax) (stx : Syntax) : Array Syntax :=
    if stx.isQuot || stx.isOfKind ``Parser.Termination.suffix then found else
    let isBlock := stx.isOfKind ``Parser.Term.byTactic || stx.isOfKind ``Parser.Term.byTactic'
    stx.getArgs.foldl collect (if isBlock then found.push stx else found)

/-- Hand the tactics of each of `blocks` to our own tactic `kind`, as its arguments `#[number, tactics]`. -/
def wrapBlocks (command : Syntax) (blocks : Array (Nat × Syntax)) (kind : SyntaxNodeKind) : Syntax :=
  command.rewriteBottomUp fun stx =>
    match blocks.find? fun (_, block) => block.getKind == stx.getKind && block.getPos? == stx.getPos? with
    | none => stx
    | some (number, _) =>
      let wrapped := mkNode kind #[Syntax.mkNumLit (toString number), stx[1]]
      stx.setArg 1 <| mkNode ``Parser.Tactic.tacticSeq #[mkNode ``Parser.Tactic.tacticSeq1Indented #[mkNullNode #[wrapped]]]

/-- What the client needs to know about the command after a place. -/
def Place.describe (place : Place) : IO Json := do
  let (start, stop) := byteRange place.command
  let declaration := (declarationOf? place.command).map fun { keyword, name?, value } =>
    let fullName (name : Name) :=
      if (`_root_).isPrefixOf name then name.replacePrefix `_root_ .anonymous
      else place.state.scopes.head!.currNamespace ++ name
    let isSorry (stx : Syntax) := stx.isAtom && ["sorry", "admit"].contains stx.getAtomVal
    json% { keyword: $keyword, name: $(name?.map (toString ∘ fullName)), value_start: $((byteRange value).1),
            has_sorry: $((value.find? isSorry).isSome) }
  return json% {
    start: $start, stop: $stop, declaration: $declaration, parse_errors: $(← errorsOf place.parseErrors),
    is_end: $(Parser.isTerminalCommand place.command), is_mutual: $(place.command.isOfKind ``Parser.Command.mutual),
    is_open: $(place.command.isOfKind ``Parser.Command.open), depth: $(place.state.scopes.length) }

end HierPeft
