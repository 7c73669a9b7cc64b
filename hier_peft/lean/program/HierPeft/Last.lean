import HierPeft.Declaration
/-!
Whether a declaration is the last of its text, which makes it the theorem of a row.

What follows it is only parsed, so the proof that a row comes with never runs. Whatever might be a later declaration
counts as one: posing a helper in the theorem's place would pass for a result.
-/
open Lean Elab

namespace HierPeft

structure LastDeclaration where
  /-- Where its proof starts or, if it has none, whatever follows it. -/
  statement_end : Nat
  /-- The name or keyword of a declaration in the comments after it. -/
  commented : Option String
  deriving ToJson

/-- Whether each line but the first is a comment, or stands further right than `column`. -/
def isIndented (text : String) (column : Nat) : Bool :=
  (text.splitOn "\n").tail.all fun line =>
    let code := line.toList.dropWhile (·.isWhitespace)
    code.isEmpty || line.length - code.length > column || ["--", "/-", "-/"].any (·.toList.isPrefixOf code)

/-- Benchmarks comment out the statements that no longer elaborate. -/
def commentedDeclaration? (place : Place) (comments : String) : Option String := Id.run do
  let opened := ["/-!", "/-", "-/"].foldl (fun text mark => text.replace mark "\n") comments
  let lines := (opened.splitOn "\n").map fun line =>
    match line.splitOn "--" with
    | _ :: comment@(_ :: _) => "--".intercalate comment
    | _ => line
  let text := "\n".intercalate lines ++ "\n  := by sorry"
  let input := inputOf text place.input.fileName
  let first := Place.parse input {} place.state
  for found in #[first] ++ first.following do
    let command := found.command
    let hasOwnValue := (declarationOf? command).any fun declaration =>
      (byteRange declaration.value).1 + ":= by sorry".length < text.utf8ByteSize
    let hasSignature := (nameOf? command).isSome && (command.find? (·.getAtomVal == ":")).isSome
    let before := (textBetween text 0 found.start).toList.reverse.takeWhile (· != '\n')
    -- Prose may well say "example: n = 3", or name a theorem in mid-sentence.
    if declares command && before.all (·.isWhitespace) && (hasOwnValue || hasSignature) then
      return some (((nameOf? command).map toString).getD (keywordOf command))
  return none

/-- The first place after a declaration that does not parse, if only the rest of that declaration comes before it. -/
partial def afterBroken? (place : Place) (column : Nat) : Option Place :=
  let next := place.next
  if next.isAtEnd then some next
  else if declares next.command then none
  else if next.parses && next.column ≤ column then some next
  else afterBroken? next column

partial def declaresNoMore (place : Place) : Bool :=
  place.parses && (place.isAtEnd || !declares place.command && declaresNoMore place.next)

def asLast? (place : Place) : Option LastDeclaration := do
  guard (declares place.command)
  let text := place.input.fileMap.source
  let valueStart? := (declarationOf? place.command).map fun declaration => (byteRange declaration.value).1
  let after ← if place.parses then pure place.next else afterBroken? place place.column
  guard (declaresNoMore after)
  let stop := if after.isAtEnd then text.utf8ByteSize else after.start
  guard (place.parses || valueStart?.all fun start => isIndented (textBetween text start stop) place.column)
  let comments := textBetween text (byteRange place.command).2 text.utf8ByteSize
  return { statement_end := valueStart?.getD stop, commented := commentedDeclaration? place comments }

end HierPeft
