import HierPeft.Facts
/-! Drawing small values of a type at random. -/
open Lean Meta

namespace HierPeft

structure Drawing where
  generator : IO.Ref StdGen
  /-- The numbers that the statement mentions, near which it is likeliest to fail. -/
  numbers : Array Nat
  /-- Proves what a constructor asks for, as that of `Fin` does. -/
  prove : Expr → MetaM Expr

def Drawing.upTo (drawing : Drawing) (most : Nat) : MetaM Nat := drawing.generator.modifyGet (randNat · 0 most)

def Drawing.oneOf (drawing : Drawing) (choices : Array α) : MetaM α := do
  choices[← drawing.upTo (choices.size - 1)]?.getDM failure

def Drawing.number (drawing : Drawing) (size : Nat) : MetaM Nat := do
  if size < 3 || drawing.numbers.isEmpty || (← drawing.upTo 4) > 0 then drawing.upTo size
  else return (← drawing.oneOf drawing.numbers) + (← drawing.upTo 2) - 1

def widthOf? (type : Expr) : MetaM (Option Nat) := do
  if let some width := type.app1? ``BitVec then return ← (evalNat width).run
  return type.constName?.bind (List.lookup · [(``UInt8, 8), (``UInt16, 16), (``UInt32, 32), (``UInt64, 64)])

/-- Machine words mostly go wrong where they overflow or change their sign. -/
def Drawing.word (drawing : Drawing) (size width : Nat) : MetaM Nat := do
  let near ← drawing.oneOf (if size < 2 then #[0] else #[0, 0, 2 ^ width, 2 ^ (width - 1)])
  let distance ← drawing.number size
  let isBelow := near == 2 ^ width || near > 0 && (← drawing.upTo 1) == 0
  return (if isBelow then near - 1 - distance else near + distance) % 2 ^ width

mutual

/-- `size` bounds the numbers, and how deep constructors nest. It fails for a type of which it finds no value. -/
partial def Drawing.value (drawing : Drawing) (size : Nat) (type : Expr) : MetaM Expr := withIncRecDepth do
  if (← isClass? type).isSome then return ← synthInstance type
  if ← isProp type then return ← drawing.prove type
  let type ← whnf type
  if let some width ← widthOf? type then return ← mkNumeral type (← drawing.word size width)
  if let some element := type.app1? ``List then return ← mkListLit element (← drawing.values size element)
  if let some element := type.app1? ``Array then return ← mkArrayLit element (← drawing.values size element)
  match type with
  | .const ``Nat _ => toExpr <$> drawing.number size
  | .const ``Int _ => do return toExpr ((← drawing.oneOf #[1, -1]) * Int.ofNat (← drawing.number size))
  | .const ``Char _ => toExpr <$> drawing.oneOf (#['a', 'b', ' ', 'A', '0'].extract 0 (size + 1))
  | .const ``String _ => toExpr <$> drawing.oneOf (#["", "a", "b", "ab", "A", " "].extract 0 (size + 1))
  | .sort .zero => drawing.oneOf #[.const ``True [], .const ``False []]
  | .sort _ => if ← isDefEq type (.sort 1) then return .const ``Nat [] else failure
  | .forallE name domain result kind => withLocalDecl name kind domain fun argument => do
    mkLambdaFVars #[argument] (← drawing.result size argument (result.instantiate1 argument))
  | _ => drawing.constructed size type

partial def Drawing.values (drawing : Drawing) (size : Nat) (element : Expr) : MetaM (List Expr) := do
  let length ← drawing.upTo ((size + 1) * 2 / 3)
  (List.range length).mapM fun _ => drawing.value (min size 3) element

/-- Of a function: a constant, its argument, or one value at one point and another elsewhere. -/
partial def Drawing.result (drawing : Drawing) (size : Nat) (argument type : Expr) : MetaM Expr := do
  let atOnePoint : MetaM Expr := do
    let isThere ← mkEq argument (← drawing.value (size / 2) (← inferType argument))
    mkAppM ``ite #[isThere, ← drawing.value size type, ← drawing.value size type]
  let itself : MetaM Expr := do guard (← isDefEq (← inferType argument) type); return argument
  (← drawing.oneOf (#[failure, itself, atOnePoint, atOnePoint].extract 0 size.succ)) <|> drawing.value size type

partial def Drawing.constructed (drawing : Drawing) (size : Nat) (type : Expr) : MetaM Expr := do
  let .const name levels := type.getAppFn | failure
  let info ← getConstInfoInduct name
  let isRecursive (field : Expr) := field.getUsedConstants.any info.all.contains
  let fieldsOf (constructor : Name) := forallMetaTelescope =<< inferType (.const constructor levels)
  let leaves ← info.ctors.toArray.filterM fun constructor => do
    return !(← (← fieldsOf constructor).1.anyM fun field => isRecursive <$> inferType field)
  let constructor ← drawing.oneOf (if size == 0 && !leaves.isEmpty then leaves else info.ctors.toArray)
  let (fields, _, result) ← fieldsOf constructor
  guard (← isDefEq result type)
  for field in fields do
    unless ← field.mvarId!.isAssigned do
      let type ← instantiateMVars (← inferType field)
      field.mvarId!.assign (← drawing.value (if isRecursive type then size / 2 else size) type)
  instantiateMVars (mkAppN (.const constructor levels) fields)

end

end HierPeft
