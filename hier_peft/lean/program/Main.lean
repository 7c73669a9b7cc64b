import HierPeft.Answer
import HierPeft.Last
import HierPeft.Mend
import HierPeft.Record
import HierPeft.Refute
import HierPeft.Surroundings
/-!
Answers requests, one JSON line each. A request that makes a place or a proof state stores it under its own `id`,
until a later request lists that id in `free`. Requests, replies and cancellations have pipes of their own, so nothing
that a tactic prints can be taken for a reply.
-/
open Lean HierPeft

structure Store where
  places : Std.HashMap Nat Place := {}
  states : Std.HashMap Nat Paused := {}
  /-- Those at which a draft has paused. -/
  pauses : Std.HashMap Nat (Array (Option Paused)) := {}
  /-- By its place and text: the theorem that the last proof was held against, since the next is often for it too. -/
  posed : Option (Nat × String × Posed) := none

def field (request : Json) (α : Type) [FromJson α] (key : String) : IO α :=
  IO.ofExcept (request.getObjValAs? α key)

def stored (table : Std.HashMap Nat α) (request : Json) (key : String) : RequestM α := do
  table[← field request Nat key]?.getDM (throwThe IO.Error (.userError s!"no such {key}"))

def optionsOf (request : Json) : IO Options := do
  let pairs ← field request (Array (String × String)) "options"
  return pairs.foldl (init := {}) fun options (name, text) => options.insert name.toName (.ofString text)

def answer (store : IO.Ref Store) (id : Nat) (request : Json) (cancel : IO.CancelToken) : RequestM Json := do
  let text := field request String "text"
  let place : RequestM Place := do stored (← store.get).places request "place"
  let state : RequestM Paused := do stored (← store.get).states request "state"
  let vetted (place : Place) : RequestM Place := do
    unless ← field request Bool "trusted" do requireData place.command
    return place
  let keepPlace (place : Place) : IO Json := do
    store.modify fun s => { s with places := s.places.insert id place }
    place.describe
  let keepState (state : Paused) : IO Json := do
    store.modify fun s => { s with states := s.states.insert id state }
    return json% { goals: $(state.goals.map (·.text)) }
  let keepOneOf (pauses : Array (Option Paused)) : RequestM Json := do
    let some state := pauses[← field request Nat "visit"]?.bind (·) | fail "error" "no such hole"
    keepState (← state.run (pause state.root state.goals) cancel)
  let draft := field request Draft "draft"
  let posed : RequestM Posed := do
    let (number, statement) := (← field request Nat "place", ← field request String "statement")
    if let some (known, text, posed) := (← store.get).posed then
      if known == number && text == statement then return posed
    let posed ← pose (← (← place).withText (statement ++ ":= by sorry")) cancel
    store.modify ({ · with posed := some (number, statement, posed) })
    return posed
  match ← field request String "op" with
  | "open" =>
    let module := (← field request String "module").toName
    let (first, imports) ← openSource (← text) (← field request String "file") module (← optionsOf request) (request.getObjValD "setup")
    return json% { next: $(← keepPlace first), imports: $imports }
  | "reread" => return json% { next: $(← keepPlace ((← place).inText (← text))) }
  | "retext" =>
    let (input, numbers) := (inputOf (← text) (← place).input.fileName, ← field request (Array Nat) "places")
    store.modify fun s => { s with
      places := numbers.foldl (init := s.places) fun all number => (all[number]?.map (all.insert number { · with input })).getD all }
    return json% {}
  | "elaborate" =>
    let place ← vetted (← place)
    let (after, blocks) ←
      if ← field request Bool "record" then record place cancel else (·, #[]) <$> place.elaborate place.command cancel
    let outline ← if ← field request Bool "outline" then outline place after cancel else pure {}
    let log ← place.withLints after.messages cancel
    return json% {
      next: $(← keepPlace (place.next after)), errors: $(← errorsOf log), faults: $(← faultsOf log place.input.fileMap),
      declared: $(if log.hasErrors then declaredBy place after else #[]), blocks: $blocks, outline: $outline }
  | "ping" => return json% {}
  | "modules" => return json% { modules: $((visibleModules (← place).state.env).map toString) }
  | "facts" =>
    let hints ← field request (Array String) "hints"
    (← state).run (cancel := cancel) do
      let known ← hints.filterM (Option.isSome <$> hinted? ·)
      return (toJson (← factsOf (← Elab.Tactic.getMainGoal))).setObjVal! "hints" (toJson known)
  | "stamp" => return json% { stamp: $(← (← state).run (do stampOf (← Elab.Tactic.getMainGoal)) cancel) }
  | "lemmas" =>
    let lemmas := likelyLemmas (← field request (Array String) "mentions")
    if (request.getObjVal? "state").toBool then return json% { lemmas: $(← (← state).run lemmas cancel) }
    return json% { lemmas: $((← (← place).run (Elab.Command.liftTermElabM lemmas) cancel).1) }
  | "stated_holes" => return json% { names: $(← (← state).run (do holesUnder (← getEnv) (← constantsOf (← Elab.Tactic.getMainGoal))) cancel) }
  | "shelve" => discard (shelvesOfImports (← state).core.env); return json% {}
  | "fits" =>
    let hints ← field request (Array String) "hints"
    return json% { fits: $(← (← state).run (do fitsOf (← Elab.Tactic.getMainGoal) hints) cancel) }
  | "refute" => refuteGoal (← state) cancel
  | "cited_holes" =>
    let root := (← state).root
    return json% { names: $(← (← state).run (do requireNoCircle root; holesCitedBy root) cancel) }
  | "bv_decide" => return json% { goals: $((← runTactic (← state) "bv_decide" cancel (isOurs := true)).1.goals.size) }
  | "last" => return json% { last: $(asLast? (← place)) }
  | "pose" =>
    let place ← vetted (← (← place).withText (← text))
    match ← field request Nat "block" with
    | 0 => keepState (← pose place cancel).state
    | block => keepState (← poseBlock place block cancel)
  | "find_tactics" => return json% { found: $(← findTactics (← state) (← text) (← field request Bool "first")) }
  | "run" =>
    let (next, remarks) ← runTactic (← state) (← text) cancel
    return (← keepState next).setObjVal! "remarks" (toJson remarks)
  | "draft" =>
    let (reply, pauses) ← runDraft (← state) (← draft) cancel
    store.modify fun s => { s with pauses := s.pauses.insert id pauses }
    return reply
  | "draft_pause" => keepOneOf (← stored (← store.get).pauses request "run")
  | "draft_tree" => return json% { tree: $(treeOf (← state).core.env (← (← draft).parse (← state))) }
  | "names_like" => return json% { names: $(← (← state).run (namesLike (← text).toName (← field request Nat "count")) cancel) }
  | "vet" => discard (vetted (← (← place).withText (← text))); return json% {}
  | "check" => checkProof (← posed) (← text) cancel
  | "answer" =>
    let places := (← store.get).places
    let header := (← field request (List Nat) "header").filterMap (places[·]?)
    let question : Question := { posed := ← posed, header, isTrusted := ← field request Bool "trusted", cancel }
    question.checkAnswer (← field request String "statement") (← field request (List String) "pieces")
  | "holes" => findHoles (← place) cancel
  | "hole" => keepOneOf ((← visits.get).map (·.state?))
  | "fill" =>
    let old ← stored (← store.get).places request "next"
    let filled := (← place).before (← text)
    let (parts, trustsCompiler) := (← field request (Array Part) "parts", ← field request Bool "trusts_compiler")
    let (after, passed, resting) ← checkFilled (← place) old.state filled parts trustsCompiler cancel
    return passed.inReply <| json% { next: $(← keepPlace ((← place).next after)), resting: $resting, shape: $(filled.shape) }
  | "tree" => return json% { tree: $(treeOf (← place).state.env (← (← place).withText (← text)).command) }
  | "pose_broken" =>
    let (state, faults) ← poseBroken (← (← place).withText (← text)) (← field request Nat "after") cancel
    return (← keepState state).setObjVal! "faults" (toJson faults)
  | "stand_in" =>
    let other := (← place).before (← text)
    let after ← other.elaborate other.command cancel
    return json% {
      next: $(← keepPlace ((← place).next after)), faults: $(← faultsOf after.messages other.input.fileMap),
      declared: $(declaredBy other after) }
  | "mend" =>
    let (old, new) := (← (← place).withText (← field request String "old"), (← place).before (← text))
    failOnErrors "syntax" new.parseErrors
    let after ← new.elaborate (nameExample new.command) cancel
    let faults ← faultsOf (← new.withLints after.messages cancel) new.input.fileMap
    unless faults.isEmpty do return json% { faults: $faults }
    let isExample := (old.command.find? (·.isOfKind ``Parser.Command.example)).isSome
    let broken := (← stored (← store.get).places request "next").state
    let (olds, news) := (← field request (Array Nat) "olds", ← field request (Array Nat) "news")
    let mended ← checkMended old new olds news broken after (← field request Bool "trusts_compiler") cancel
    return mended.passed.inReply <| json% {
      next: $(← keepPlace ((← place).next (if isExample then broken else after))), faults: $faults,
      holes: $(mended.holes), new_holes: $(mended.newHoles) }
  | "shapes" =>
    let places := (← store.get).places
    return json% { shapes: $(shapesIn (← text) ((← field request (List Nat) "places").filterMap (places[·]?))) }
  | op => throwThe IO.Error (.userError s!"no such request: {op}")

/-- Each line names a request to cancel. One that has ended in the meantime is left alone. -/
partial def watchCancellations (pipe : IO.FS.Handle) (current : IO.Ref (Nat × IO.CancelToken)) : IO Unit := do
  let line ← pipe.getLine
  if line.isEmpty then return
  let (id, token) ← current.get
  if line == s!"{id}\n" then token.set
  watchCancellations pipe current

def main (arguments : List String) : IO UInt32 := do
  let [sysroot, requests, replies, cancellations] := arguments
    | IO.eprintln "This program is started by hier_peft.lean."; return 2
  initSearchPath sysroot
  let requests ← IO.FS.Handle.mk requests .read
  let replies ← IO.FS.Handle.mk replies .append
  let current ← IO.mkRef (0, ← IO.CancelToken.new)
  discard <| IO.asTask (prio := .dedicated) (watchCancellations (← IO.FS.Handle.mk cancellations .read) current)
  let store ← IO.mkRef ({} : Store)
  repeat
    let line ← requests.getLine
    if line.isEmpty then break
    let request ← IO.ofExcept (Json.parse line)
    let id ← field request Nat "id"
    let cancel ← IO.CancelToken.new
    current.set (id, cancel)
    for freed in ← field request (Array Nat) "free" do
      store.modify fun s => { s with places := s.places.erase freed, states := s.states.erase freed, pauses := s.pauses.erase freed }
    let reply := match ← (answer store id request cancel).run.toBaseIO with
      | .ok (.ok reply) => reply
      | .ok (.error { kind, message, site }) => json% { failure: $kind, message: $message, site: $site }
      | .error error => json% { failure: "error", message: $(toString error) }
    replies.putStrLn reply.compress
    replies.flush
  return 0
