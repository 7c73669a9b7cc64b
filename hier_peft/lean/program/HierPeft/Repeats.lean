import HierPeft.Allowed
/-! An answer may repeat the header that stands before the posed theorem, word for word or in other words. -/
open Lean Elab Parser

namespace HierPeft

/-- The declarations that a command consists of. -/
def membersOf (command : Syntax) : Array Syntax :=
  let members := if (innermost command).isOfKind ``Command.mutual then (innermost command)[1].getArgs else #[command]
  members.filter fun member => (innermost member).isOfKind ``Command.declaration || (declarationOf? member).isSome

/-- As they are written, without the namespace around them. -/
def namesOf (command : Syntax) : Array Name :=
  ((membersOf command).filterMap nameOf?).map (·.replacePrefix `_root_ .anonymous)

def shareName (first second : Syntax) : Bool :=
  (namesOf first).any fun one => (namesOf second).any fun other => one.isSuffixOf other || other.isSuffixOf one

def sameWords (first second : Syntax) : Bool :=
  first.getKind == second.getKind && tokensOf first == tokensOf second

def restates (own : Place) (command : Syntax) : Bool := sameWords own.command command || shareName own.command command

/-- Whether the command has no effect after the end of its section or namespace. -/
def isScoped (command : Syntax) : Bool :=
  let kinds := [``Command.open, ``Command.set_option, ``Command.namespace, ``Command.variable, ``Command.universe,
    ``Command.include, ``Command.omit]
  kinds.contains command.getKind || !declares command && (tokensOf command).contains "local"

/-- Whether a command of the header must run again where an answer repeats it. `later` are the places after it, up to
the one where the answer begins. -/
def runsAgain (own : Place) (later : List Place) : Bool :=
  let depths := later.map (·.state.scopes.length)
  let hasEnded := depths.any (· < depths.headD 0)
  [``Command.section, `Lean.Parser.Command.noncomputableSection, ``Command.end].contains own.command.getKind ||
    isScoped own.command && hasEnded

structure Repeat where
  own : Place
  /-- The header after `own`. -/
  rest : List Place
  /-- The answer's command. -/
  read : Place

/-- The command of the `header` that the answer's next one repeats word for word. -/
def repeated? (header : List Place) (place : Place) : Option Repeat := do
  let own ← header.head?
  -- Read as the header's next command was, it may use a notation that has gone out of scope since.
  let inOrder := Place.parse place.input place.parser own.state
  if inOrder.parses && sameWords inOrder.command own.command then
    return { own, rest := header.tail, read := inOrder }
  guard place.parses
  let own :: rest := header.dropWhile (!sameWords ·.command place.command) | none
  return { own, rest, read := place }

/-- The first command of the header that declares a name which one of `commands` declares in other words. -/
def firstReworded? (header : List Place) (commands : Array Syntax) : Option Nat :=
  header.findIdx? fun own =>
    commands.any (shareName own.command) && !commands.any (sameWords own.command)

end HierPeft
