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

/-- The client has changed CRLF to LF, as `lean` does. A second time would shift its positions after a doubled CR. -/
def inputOf (text fileName : String) : Parser.InputContext :=
  Parser.mkInputContext text fileName (normalizeLineEndings := false)

def Place.parse (input : Parser.InputContext) (parser : Parser.ModuleParserState) (state : Command.State) : Place :=
  let scope := state.scopes.head!
  let context : Parser.ParserModuleContext :=
    { env := state.env, options := scope.opts, currNamespace := scope.currNamespace, openDecls := scope.openDecls }
  let (command, parserAfter, parseErrors) := Parser.parseCommand input context parser {}
  { input, state, command, parseErrors, parser, parserAfter }

/-- The place after the command, which is passed over unless `state` is what it left. -/
def Place.next (place : Place) (state := place.state) : Place :=
  Place.parse place.input place.parserAfter { state with messages := {} }

def Place.isAtEnd (place : Place) : Bool := place.command.isOfKind ``Parser.Command.eoi

def Place.parses (place : Place) : Bool := !place.parseErrors.hasErrors

def Place.start (place : Place) : Nat := (byteRange place.command).1

def Place.column (place : Place) : Nat := (place.input.fileMap.toPosition (place.command.getPos?.getD 0)).column

/-- The places after this one, up to the end of the text, with nothing elaborated. -/
partial def Place.following (place : Place) (found : Array Place := #[]) : Array Place :=
  if place.isAtEnd then found else let next := place.next; next.following (found.push next)

/-- The same point in another text, which must not differ before it. -/
def Place.inText (place : Place) (text : String) : Place :=
  Place.parse (inputOf text place.input.fileName) place.parser place.state

/-- The same point, followed by `text` instead. -/
def Place.before (place : Place) (text : String) : Place :=
  Place.parse (inputOf text place.input.fileName) {} place.state

/-- The same point, followed by `text` instead, which must be exactly one command. -/
def Place.withText (place : Place) (text : String) : RequestM Place := do
  let replaced := place.before text
  failOnErrors "syntax" replaced.parseErrors
  let rest := replaced.next
  unless rest.isAtEnd && rest.parses do
    fail "syntax" "unexpected text after the proof"
  return replaced

def Place.run (place : Place) (action : Command.CommandElabM α) (cancel : IO.CancelToken) :
    RequestM (α × Command.State) := do
  let (fileName, fileMap, cmdPos) := (place.input.fileName, place.input.fileMap, place.command.getPos?.getD 0)
  -- Before Lean 4.18 it has one more field.
  let context : Command.Context := by
    first
    | exact { cmdPos, fileName, fileMap, snap? := none, cancelTk? := some cancel }
    | exact { cmdPos, fileName, fileMap, snap? := none, cancelTk? := some cancel, tacticCache? := none }
  -- Elaborated in the background, a false proof would report its error after our reply.
  let scopes := place.state.scopes.map fun scope => { scope with opts := scope.opts.setBool `Elab.async false }
  let state := { place.state with scopes, messages := {}, infoState := { enabled := false }, snapshotTasks := #[] }
  match ← (action context |>.run state).toBaseIO with
  | .ok result => return result
  | .error error => fail "error" (← error.toMessageData.toString)

/-- Under `warningAsError` a `sorry` is an error. To us it is a hole, and no proof with one passes the axiom check. -/
def exceptSorry (log : MessageLog) : MessageLog :=
  log.toList.foldl (init := {}) fun kept message =>
    kept.add (if message.data.hasTag (· == `hasSorry) then { message with severity := .warning } else message)

/-- Our editor's tactic leaves its goal as it is. To run it would be to ask a server, which may be waiting for us. -/
def withoutSuggestions (command : Syntax) : Syntax :=
  let asks (stx : Syntax) := stx[0].getAtomVal == "hier_suggest"
  if (command.find? asks).isNone then command else command.replaceM (m := Id) fun stx =>
    if stx.isQuot then some stx else if asks stx then some (mkNode ``Parser.Tactic.skip #[mkAtomFrom stx "skip"]) else none

/-- With `keepsRuns`, the state has Lean's record of each tactic's goals. -/
def Place.elaborate (place : Place) (command : Syntax) (cancel : IO.CancelToken) (keepsRuns := false) :
    RequestM Command.State := do
  let (_, after) ← place.run (cancel := cancel) do
    modify ({ · with infoState := { enabled := keepsRuns } })
    -- Unlike `elabCommandTopLevel`, this runs no linters.
    withLogging (Command.elabCommand (withoutSuggestions command))
  return { after with messages := place.parseErrors ++ exceptSorry after.messages }

/-- What `lake build` holds against the command, of which `log` is what was said without the linters.
These count only under `warningAsError`, and there they get a pass of their own over the command as it is written. -/
def Place.withLints (place : Place) (log : MessageLog) (cancel : IO.CancelToken) : RequestM MessageLog := do
  unless warningAsError.get place.state.scopes.head!.opts do return log
  let lint : Command.CommandElabM Unit := do
    modify ({ · with infoState := { enabled := true } })
    withLogging (Command.elabCommandTopLevel (withoutSuggestions place.command))
  let said := place.parseErrors ++ exceptSorry (← place.run lint cancel).2.messages
  return if said.hasErrors then said else log

/-- A process imports once: Lean cannot unload modules, and a second import would copy them into memory. -/
initialize imported : IO.Ref (Option (String × Environment)) ← IO.mkRef none

def importOnce (input : Parser.InputContext) (module : Name) (setup : Json) : RequestM Environment := do
  -- Parsed again, since the header's type differs between versions of Lean and so cannot be written here.
  let (header, _) ← Parser.parseHeader input
  let tokens := toString (Syntax.rewriteBottomUp (·.setInfo .none) header)
  if let some (earlier, env) ← imported.get then
    if earlier == tokens then return env.setMainModule module else fail "other_imports" ""
  for dependency in headerToImports header do
    if ((setup.getObjValD "importArts").getObjVal? dependency.module.toString).toBool then continue
    let file? ← (← searchPathRef.get).findWithExt "olean" dependency.module
    unless ← (file?.mapM (·.pathExists) <&> (·.getD false) : IO Bool) do
      fail "missing_import" dependency.module.toString
  unsafe enableInitializersExecution
  let plain := processHeader header {} {} input (trustLevel := 1024) (leakEnv := true)
  -- Lake describes a module in this way since Lean 4.22.
  let asDescribed : IO (Environment × MessageLog) := by
    first
    | exact do
        let setup : ModuleSetup ← IO.ofExcept (fromJson? setup)
        setup.dynlibs.forM loadDynlib
        processHeaderCore (HeaderSyntax.startPos header) (HeaderSyntax.imports header) (HeaderSyntax.isModule header) {} {}
          input (trustLevel := 1024) (plugins := setup.plugins) (leakEnv := true) (arts := setup.importArts)
    | exact plain
  let (env, log) ← if setup.isNull then plain else asDescribed
  failOnErrors "error" log
  imported.set (some (tokens, env))
  return env.setMainModule module

/-- The first place of a text, and the range of its imports. -/
def openSource (text fileName : String) (module : Name) (options : Options) (setup : Json) :
    RequestM (Place × Nat × Nat) := do
  let input := inputOf text fileName
  let (header, parser, log) ← Parser.parseHeader input
  failOnErrors "syntax" log
  let env ← importOnce input module setup
  -- Only now are the imports' own options known.
  let state := Command.mkState env {} (← Language.Lean.reparseOptions options)
  return (Place.parse input parser state, byteRange header)

end HierPeft
