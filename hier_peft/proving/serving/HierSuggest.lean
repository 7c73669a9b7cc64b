import Lean
/-!
`hier_suggest` asks `hier-peft serve` for the next tactic, tries each answer, and offers those that work.
`hier_suggest "exact "` asks for tactics that begin so. The goal stays as it is until you click on one.

It needs `curl`. If the server has a key, the editor needs it in the variable `HIER_PEFT_SERVE_KEY`.
-/
open Lean Elab Tactic

register_option hierSuggest.url : String := {
  defValue := "http://127.0.0.1:23337", descr := "the address of `hier-peft serve`" }

register_option hierSuggest.timeLimit : Nat := {
  defValue := 3000, descr := "the milliseconds that one suggestion may run" }

namespace HierSuggest

-- What it shares with a search is put here.

def textBetween (fileMap : FileMap) (start stop : Nat) : String :=
  String.fromUTF8! (fileMap.source.toUTF8.extract start stop)

def startOf (stx : Syntax) : Nat := (stx.getPos?.map (·.byteIdx)).getD 0

def stopOf (stx : Syntax) : Nat := (stx.getTailPos?.map (·.byteIdx)).getD 0

/-- The declaration around `here`: the longest that starts a line above it and reaches it. -/
def declarationAround (here : Syntax) : CoreM (Option Syntax) := do
  let fileMap ← getFileMap
  let input := Parser.mkInputContext fileMap.source (← getFileName)
  let context : Parser.ParserModuleContext :=
    { env := ← getEnv, options := ← getOptions, currNamespace := ← getCurrNamespace, openDecls := ← getOpenDecls }
  let line := (fileMap.toPosition (here.getPos?.getD 0)).line
  let mut found := none
  for back in [:min line 1000] do
    let start := (Parser.mkParserState fileMap.source).setPos fileMap.positions[line - 1 - back]!
    let parser := Parser.andthenFn Parser.whitespace (Parser.categoryParser `command 0).fn
    let result := parser.run input context (Parser.getTokenTable context.env) start
    if result.allErrors.isEmpty then
      let command := result.stxStack.back
      if startOf command ≤ startOf here && startOf here < stopOf command then found := some command
      else if found.isSome then break
  return found

/-- The imports, the statement and the proof so far, for models whose prompt shows them, and the goal's place, from
which the server finds its context. -/
def surroundings (here : Syntax) : TacticM (List (String × Json)) := do
  let fileMap ← getFileMap
  let (imports, _) ← Parser.parseHeader (Parser.mkInputContext fileMap.source (← getFileName))
  let name := (← Term.getDeclName?).map fun name => toString ((privateToUserName? name).getD name)
  let known := [("name", toJson (name.getD "")), ("header", toJson (textBetween fileMap (startOf imports) (stopOf imports)))]
  let some command ← declarationAround here | return known
  let file ← (IO.FS.realPath (← getFileName)).toBaseIO
  let known := known ++ [
    ("file", toJson ((file.toOption.map toString).getD "")), ("above", toJson (textBetween fileMap 0 (startOf command))),
    ("facts", toJson (← factsOf (← getMainGoal)))]
  let some value := command.find? fun part =>
    part.isOfKind ``Parser.Command.declValSimple && startOf part < startOf here && startOf here < stopOf part | return known
  let proofStart := stopOf (if value[1].isOfKind ``Parser.Term.byTactic then value[1][0] else value[0])
  return known ++ [
    ("declaration", toJson (textBetween fileMap (startOf command) (startOf value) ++ ":= by")),
    ("proof_so_far", toJson (textBetween fileMap proofStart (startOf here)))]

/-- `curl` gets all this on its standard input, where other users cannot see the key. -/
def curlSettings (url body : String) (key? : Option String) : String :=
  let quoted (text : String) := "\"" ++ ((text.replace "\\" "\\\\").replace "\"" "\\\"").replace "\n" "\\n" ++ "\""
  let header := (key?.map fun key => s!"header = {quoted s!"Authorization: Bearer {key}"}\n").getD ""
  s!"url = {quoted url}\n{header}data-binary = {quoted body}\n"

def post (url body : String) : IO (UInt32 × String × String) := do
  let args := #["-q", "--silent", "--show-error", "--connect-timeout", "5", "--max-time", "300",
    "--noproxy", "localhost,127.0.0.1,::1", "--config", "-"]
  let child ← IO.Process.spawn { cmd := "curl", args, stdin := .piped, stdout := .piped, stderr := .piped }
  let (stdin, child) ← child.takeStdin
  stdin.putStr (curlSettings url body (← IO.getEnv "HIER_PEFT_SERVE_KEY"))
  stdin.flush
  let (reply, complaint) := (← child.stdout.readToEnd, ← child.stderr.readToEnd)
  return (← child.wait, reply, complaint)

def ask (question : Json) : CoreM (Array String) := do
  let url := hierSuggest.url.get (← getOptions)
  let (status, reply, complaint) ← try post (url ++ "/suggest") question.compress
    catch error => throwError "hier_suggest could not run `curl`: {error.toMessageData}"
  if status != 0 then
    throwError "No server answers at {url}. Start one in a terminal with\n  hier-peft serve\n\
      or name another with `set_option hierSuggest.url`.\n{complaint}"
  let reply := (Json.parse reply).toOption.getD .null
  match reply.getObjValAs? (Array String) "suggestions", reply.getObjValAs? String "error" with
  | .ok suggestions, _ => return suggestions
  | _, .ok error => throwError "The server at {url} refused: {error}"
  | _, _ => throwError "What answers at {url} is not `hier-peft serve`."

/-- The goals that the tactic leaves, if it changes them and hides no `sorry` or further axiom. -/
def goalsAfter (tactic : Syntax) : TacticM (Option (List String)) := do
  let (goals, env) := (← getUnsolvedGoals, ← getEnv)
  let shown (goals : List MVarId) : MetaM (List String) := goals.mapM fun goal => toString <$> Meta.ppGoal goal
  let before ← shown goals
  Term.withoutErrToSorry <| withoutRecover <| evalTactic tactic
  for goal in goals do
    let proof ← instantiateMVars (.mvar goal)
    if proof.hasSorry then return none
    for name in proof.getUsedConstants do
      if !env.contains name && (← getEnv).find? name matches some (.axiomInfo _) then return none
  let left ← shown (← getUnsolvedGoals)
  let isWarned := (← Core.getMessageLog).toList.any (·.severity matches .warning)
  return if (← Core.getMessageLog).hasErrors || isWarned || left == before then none else some left

/-- It runs on a copy of the state, in a thread of its own, so that one which never ends can be left behind. -/
def attempt (text : String) : TacticM (Option (List String)) := do
  let input := Parser.mkInputContext s!"({text.replace "\n" "\n "}\n )" "suggestion"
  let options := (← getOptions).setBool `Elab.async false
  let context : Parser.ParserModuleContext :=
    { env := ← getEnv, options, currNamespace := ← getCurrNamespace, openDecls := ← getOpenDecls }
  let parser := Parser.andthenFn (Parser.categoryParser `tactic Parser.maxPrec).fn Parser.eoiFn
  let parsed := parser.run input context (Parser.getTokenTable context.env) (Parser.mkParserState input.fileMap.source)
  unless parsed.allErrors.isEmpty do return none
  let tactic := parsed.stxStack.back
  let isUnsafe (part : Syntax) := part.getAtomVal == "sleep" || part.isIdent && (`debug).isPrefixOf part.getId
  if (firstRefusal? tactic).isSome || (tactic.find? isUnsafe).isSome then return none
  let cancel ← IO.CancelToken.new
  let coreContext := { ← readThe Core.Context with options, fileMap := input.fileMap, ref := tactic, cancelTk? := some cancel }
  let run := withCurrHeartbeats (goalsAfter tactic) (← read) |>.run' (← get)
    |>.run' { ← readThe Term.Context with tacSnap? := none } (← getThe Term.State)
    |>.run' (← readThe Meta.Context) (← getThe Meta.State)
    |>.run' coreContext { ← getThe Core.State with messages := {}, infoState := { enabled := false } }
  let task ← BaseIO.asTask run.toBaseIO .dedicated
  let deadline := (← IO.monoMsNow) + hierSuggest.timeLimit.get options
  try
    while !(← IO.hasFinished task) && (← IO.monoMsNow) < deadline do
      Core.checkInterrupted
      IO.sleep 2
    return if ← IO.hasFinished task then task.get.toOption.join else none
  finally
    cancel.set

/-- The tactic without what it can do without and still leave the goals `left`. The server says what to try. -/
partial def shortened (text : String) (left : List String) (deadline : Nat) (needed : List String := []) : TacticM String := do
  if (← IO.monoMsNow) > deadline then return text
  let (_, reply, _) ← post (hierSuggest.url.get (← getOptions) ++ "/simpler") (Json.mkObj [("tactic", toJson text)]).compress
  let forms := (Json.parse reply >>= (·.getObjValAs? (Array (String × String)) "simpler")).toOption.getD #[]
  let mut needed := needed
  for (dropped, simpler) in forms do
    if needed.contains dropped || (← IO.monoMsNow) > deadline then continue
    if (← attempt simpler) == some left then return ← shortened simpler left deadline needed
    needed := dropped :: needed
  return text

/-- Automation has dozens of suggestions, and many of them do the same. -/
def mostShown := 8

/-- Ask `hier-peft serve` for the next tactic. With a string, ask for tactics that begin with it. -/
elab "hier_suggest" start?:(ppSpace colGt str)? : tactic => do
  let here ← getRef
  discard getMainGoal
  let goals ← (← getUnsolvedGoals).mapM (goalText ·)
  let asked := [("state", toJson ("\n\n".intercalate goals)), ("prefix", toJson ((start?.map (·.getString)).getD ""))]
  let suggestions ← ask (Json.mkObj (asked ++ (← surroundings here)))
  let deadline := (← IO.monoMsNow) + 5 * hierSuggest.timeLimit.get (← getOptions)
  let mut working : Array (String × List String) := #[]
  for text in suggestions do
    if (working.filter (·.2.isEmpty)).size == mostShown / 2 || !working.isEmpty && (← IO.monoMsNow) > deadline then break
    if let some left ← attempt text then working := working.push (text, left)
  if working.isEmpty then
    throwError "None of the server's {suggestions.size} suggestions works here."
  let column := ((← getFileMap).toPosition (here.getPos?.getD 0)).column
  let rank (left : Nat) := if left == 0 then 0 else if left < goals.length then 1 else 2
  let ranked := [(0, " -- closes all goals"), (1, " -- closes a goal"), (2, "")].flatMap fun (wanted, remark) =>
    (working.toList.filter (rank ·.2.length == wanted)).map (·, remark)
  let deadline := (← IO.monoMsNow) + hierSuggest.timeLimit.get (← getOptions)
  let shown ← (ranked.take mostShown).mapM fun ((text, left), remark) => return (← shortened text left deadline, remark)
  for (text, remark) in shown.eraseDups do
    let suggestion := .string (text.replace "\n" ("\n".pushn ' ' column))
    Meta.Tactic.TryThis.addSuggestion here { suggestion, postInfo? := some remark }

end HierSuggest
