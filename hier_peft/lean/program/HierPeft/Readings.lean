import HierPeft.Repeats
import HierPeft.Site
/-!
The ways to read a model's code blocks as one file of commands. They may be generous, since the gate decides.
-/
open Lean Elab

namespace HierPeft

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

def Place.commands (first : Place) : Array Syntax := (#[first] ++ first.following).map (·.command)

/-- The text from the command up to the byte `stop`, in the column where it stands. -/
def Place.textUpTo (place : Place) (stop : Nat) : String :=
  "".pushn ' ' place.column ++ textBetween place.input.fileMap.source place.start stop

def Place.text (place : Place) : String := place.textUpTo (byteRange place.command).2

def lastParts (names : Array Name) : Array Name := names.filterMap (·.components.getLast?)

def hasNameOf (posed command : Syntax) : Bool :=
  (lastParts (namesOf command)).any (lastParts (namesOf posed)).contains

/-- The posed `statement` with `proof` after it: as tactics, as tactics that lack their indentation, or as a term. -/
def continuations (place : Place) (statement proof : String) : List Place :=
  let indented := ("\n" ++ proof).replace "\n" ("\n".pushn ' ' (place.column + 2))
  [":= by\n" ++ proof, ":= by" ++ indented, ":=" ++ indented, indented].map fun value => place.before (statement ++ value)

def hasSteps (place : Place) : Bool :=
  place.parses && (declarationOf? place.command).any (!·.steps.isEmpty)

/-- One code block of an answer. -/
structure Piece where
  /-- If the block declares nothing, it goes on from the posed statement, which then stands before it here. -/
  first : Place
  goesOn : Bool
  /-- For a block that goes on: why it is no sequence of tactics, if it is none. -/
  notTactics : Option Failure

def Piece.read (place : Place) (statement text : String) : IO Piece := do
  let first ← place.beforeFile text
  let readings := continuations place statement text
  let asTactics := readings.take 2
  -- A model may ramble on to another theorem after its tactics.
  if let some theorem' := if first.parses then none else asTactics.find? hasSteps then
    return { first := theorem', goesOn := true, notTactics := none }
  if first.commands.any fun command => !(membersOf command).isEmpty then
    return { first := first.afterProse, goesOn := false, notTactics := none }
  let first := (readings.find? hasSteps).getD first
  if asTactics.any hasSteps then return { first, goesOn := true, notTactics := none }
  let error? ← asTactics.findSomeM? fun reading => reading.firstError? "syntax" reading.parseErrors
  return { first, goesOn := true, notTactics := error? <|> some { kind := "syntax", message := "the answer has no proof" } }

/-- Only one block's proof is checked, so that an answer is one try: the last that names the theorem, or else the last
that is a proof or declares something. Returns it with the blocks before it, the nearest first. -/
def chosenPiece (posed : Syntax) (pieces : List Piece) : List Piece :=
  let backFrom (isIt : Piece → Bool) := pieces.reverse.dropWhile (!isIt ·)
  let naming := backFrom fun piece => !piece.goesOn && piece.first.commands.any (hasNameOf posed)
  ([naming, backFrom (·.notTactics.isNone)].find? (!·.isEmpty)).getD pieces.reverse

def wordsOf (stx : Syntax) : Array Name := Id.run do
  let mut words := #[]
  for part in stx.topDown do
    words := words ++ part.getId.components.toArray
  return words

/-- The text of what the `earlier` blocks, the nearest first, offer the `later` commands: each declaration that those
name or may use without its name, unless it is a sketch or they have it anew, with the commands around it. -/
def helpersFor (posed : Syntax) (later : Array Syntax) (earlier : List Piece) : String := Id.run do
  let mut (later, text) := (later, "")
  let mut words := later.foldl (· ++ wordsOf ·) #[]
  for piece in earlier.filter (!·.goesOn) do
    let mut (kept, hasHelper) := ("", false)
    for place in (#[piece.first] ++ piece.first.following).reverse do
      let command := place.command
      if !place.parses || place.isAtEnd || isRemark command then continue
      unless (membersOf command).isEmpty do
        let isUsed := (lastParts (namesOf command)).any words.contains || keywordOf command == "instance" ||
          (command.find? (·.isOfKind ``Parser.Term.attributes)).isSome
        if !isUsed || hasNameOf posed command || (command.find? isHole).isSome || later.any (shareName command) then continue
        hasHelper := true
      (later, words, kept) := (later.push command, words ++ wordsOf command, s!"{place.text}\n\n{kept}")
    if hasHelper then text := kept ++ text
  return text

end HierPeft
