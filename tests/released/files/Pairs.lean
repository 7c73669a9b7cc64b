prelude
import Init.Core
theorem pair0 (p : Prop) (h : p) : p ∧ p := by
  constructor
  exact h
  exact h
theorem pair1 (p : Prop) (h : p) : p ∧ True := by
  constructor
  exact h
  exact trivial
theorem pair2 (p : Prop) (h : p) : p ∧ p := by
  constructor
  exact h
  exact h
theorem pair3 (p : Prop) (h : p) : p ∧ True := by
  constructor
  exact h
  exact trivial
theorem pair4 (p : Prop) (h : p) : p ∧ p := by
  constructor
  exact h
  exact h
theorem pair5 (p : Prop) (h : p) : p ∧ True := by
  constructor
  exact h
  exact trivial
