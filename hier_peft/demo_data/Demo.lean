/-!
The demo's training data: `hier-peft extract Demo.lean --output steps.jsonl`, run in this folder.

The proofs take small steps, keep several goals open and declare types late, since those are the states on which the
flow loss acts. They need only Lean's own library.
-/
set_option autoImplicit false

namespace Demo

section Logic

theorem and_swap (p q : Prop) : p ∧ q ↔ q ∧ p := by
  constructor
  · intro h
    constructor
    · exact h.right
    · exact h.left
  · intro h
    exact ⟨h.right, h.left⟩

theorem or_swap (p q : Prop) (h : p ∨ q) : q ∨ p := by
  cases h with
  | inl hp =>
    right
    exact hp
  | inr hq =>
    left
    assumption

theorem and_rotate (p q r : Prop) (h : p ∧ q ∧ r) : q ∧ r ∧ p := by
  obtain ⟨hp, hq, hr⟩ := h
  refine ⟨?_, ?_, ?_⟩
  · exact hq
  · exact hr
  · exact hp

theorem or_rotate (p q r : Prop) (h : p ∨ q ∨ r) : r ∨ p ∨ q := by
  rcases h with hp | hq | hr
  · right
    left
    exact hp
  · right
    right
    exact hq
  · exact Or.inl hr

theorem and_over_or (p q r : Prop) : p ∧ (q ∨ r) ↔ p ∧ q ∨ p ∧ r := by
  constructor
  · rintro ⟨hp, hq | hr⟩
    · left
      exact ⟨hp, hq⟩
    · right
      exact ⟨hp, hr⟩
  · rintro (⟨hp, hq⟩ | ⟨hp, hr⟩)
    · refine ⟨hp, ?_⟩
      exact Or.inl hq
    · exact ⟨hp, Or.inr hr⟩

theorem curry_iff (p q r : Prop) : (p ∧ q → r) ↔ (p → q → r) := by
  constructor
  · intro h hp hq
    apply h
    constructor
    · exact hp
    · exact hq
  · intro h hpq
    exact h hpq.1 hpq.2

theorem neither (p q : Prop) : ¬(p ∨ q) ↔ ¬p ∧ ¬q := by
  constructor
  · intro h
    constructor
    · intro hp
      apply h
      exact Or.inl hp
    · intro hq
      exact h (Or.inr hq)
  · rintro ⟨np, nq⟩ (hp | hq)
    · contradiction
    · exact nq hq

theorem not_both (p q : Prop) (h : ¬(p ∧ q)) : ¬p ∨ ¬q := by
  by_cases hp : p
  · right
    intro hq
    apply h
    exact ⟨hp, hq⟩
  · left
    exact hp

theorem imp_as_or (p q : Prop) : (p → q) ↔ ¬p ∨ q := by
  constructor
  · intro h
    by_cases hp : p
    · right
      exact h hp
    · exact Or.inl hp
  · rintro (np | hq) hp
    · contradiction
    · exact hq

theorem iff_chain (p q r : Prop) (h₁ : p ↔ q) (h₂ : q ↔ r) : r ↔ p := by
  constructor
  · intro hr
    rw [h₁]
    rw [h₂]
    exact hr
  · intro hp
    rwa [← h₂, ← h₁]

theorem absorb (p q : Prop) : p ∨ p ∧ q ↔ p := by
  constructor
  · rintro (hp | ⟨hp, _⟩)
    · exact hp
    · assumption
  · exact Or.inl

theorem forall_const_and (r : Prop) (hr : r) (α : Type) (p : α → Prop) : (∀ x, p x ∧ r) ↔ ∀ x, p x := by
  constructor
  · intro h x
    exact (h x).left
  · intro h x
    constructor
    · apply h
    · exact hr

theorem exists_split (α : Type) (p q : α → Prop) : (∃ x, p x ∨ q x) ↔ (∃ x, p x) ∨ ∃ x, q x := by
  constructor
  · rintro ⟨x, hp | hq⟩
    · left
      exact ⟨x, hp⟩
    · right
      exists x
  · rintro (⟨x, hp⟩ | ⟨x, hq⟩)
    · exact ⟨x, Or.inl hp⟩
    · exact ⟨x, Or.inr hq⟩

theorem none_exists (α : Type) (p : α → Prop) : (¬∃ x, p x) ↔ ∀ x, ¬p x := by
  constructor
  · intro h x hx
    apply h
    exact ⟨x, hx⟩
  · rintro h ⟨x, hx⟩
    exact h x hx

theorem exists_forall_swap (α : Type) (a : α) (β : Type) (r : α → β → Prop) (h : ∀ y, r a y) : ∀ y, ∃ x, r x y := by
  intro y
  refine ⟨a, ?_⟩
  apply h

theorem exists_pair (α : Type) (p : α → Prop) (β : Type) (q : β → Prop) (hp : ∃ x, p x) (hq : ∃ y, q y) :
    ∃ z : α × β, p z.1 ∧ q z.2 := by
  obtain ⟨x, hx⟩ := hp
  obtain ⟨y, hy⟩ := hq
  refine ⟨(x, y), ?_, ?_⟩
  · exact hx
  · exact hy

end Logic

section Numbers

def double : Nat → Nat
  | 0 => 0
  | n + 1 => double n + 2

def triangle : Nat → Nat
  | 0 => 0
  | n + 1 => triangle n + (n + 1)

def factorial : Nat → Nat
  | 0 => 1
  | n + 1 => (n + 1) * factorial n

def Even (n : Nat) : Prop := ∃ k, n = 2 * k

theorem double_eq (n : Nat) : double n = 2 * n := by
  induction n with
  | zero => rfl
  | succ n ih =>
    rw [double]
    omega

theorem double_add (m n : Nat) : double (m + n) = double m + double n := by
  induction n with
  | zero =>
    rw [Nat.add_zero]
    rfl
  | succ n ih =>
    simp only [double_eq]
    omega

theorem le_triangle (n : Nat) : n ≤ triangle n := by
  cases n with
  | zero => decide
  | succ n =>
    unfold triangle
    omega

theorem triangle_formula (n : Nat) : 2 * triangle n = n * (n + 1) := by
  induction n with
  | zero => simp [triangle]
  | succ n ih =>
    rw [triangle, Nat.mul_add, ih]
    grind

theorem factorial_pos (n : Nat) : 0 < factorial n := by
  induction n with
  | zero => decide
  | succ n ih =>
    rw [factorial]
    apply Nat.mul_pos
    · omega
    · exact ih

theorem even_add (m n : Nat) (hm : Even m) (hn : Even n) : Even (m + n) ∧ Even (m * n) := by
  obtain ⟨a, rfl⟩ := hm
  constructor
  · obtain ⟨b, rfl⟩ := hn
    refine ⟨a + b, ?_⟩
    omega
  · refine ⟨a * n, ?_⟩
    rw [Nat.mul_assoc]

theorem even_iff_mod (n : Nat) : Even n ↔ n % 2 = 0 := by
  constructor
  · rintro ⟨k, hk⟩
    subst hk
    simp
  · intro h
    refine ⟨n / 2, ?_⟩
    omega

theorem even_or_next (n : Nat) : Even n ∨ Even (n + 1) := by
  induction n with
  | zero =>
    left
    exact ⟨0, rfl⟩
  | succ n ih =>
    rcases ih with ⟨k, hk⟩ | h
    · right
      refine ⟨k + 1, ?_⟩
      omega
    · exact Or.inl h

theorem min_le_both (a b : Nat) : min a b ≤ a ∧ min a b ≤ b := by
  constructor
  · apply Nat.min_le_left
  · exact Nat.min_le_right a b

theorem max_is_one (a b : Nat) : max a b = a ∨ max a b = b := by
  rcases Nat.le_total a b with h | h
  · right
    apply Nat.max_eq_right
    exact h
  · left
    exact Nat.max_eq_left h

theorem squeeze (a b c : Nat) (h₁ : a ≤ b) (h₂ : b ≤ c) (h₃ : c ≤ a) : a = b := by
  apply Nat.le_antisymm
  · exact h₁
  · apply Nat.le_trans h₂
    assumption

theorem square_mono (a b : Nat) (h : a ≤ b) : a * a + 1 ≤ b * b + 2 := by
  apply Nat.add_le_add
  · apply Nat.mul_le_mul
    · exact h
    · assumption
  · decide

theorem dvd_combination (d a b : Nat) (ha : d ∣ a) (hb : d ∣ b) : d ∣ a * 3 + b := by
  apply Nat.dvd_add
  · apply Nat.dvd_trans ha
    apply Nat.dvd_mul_right
  · exact hb

theorem lt_two_pow (n : Nat) : n < 2 ^ n := by
  induction n with
  | zero => decide
  | succ n ih =>
    rw [Nat.pow_succ]
    omega

theorem small_square (n : Nat) (h : n < 3) : n * n ≤ 4 := by
  match n, h with
  | 0, _ => decide
  | 1, _ => simp
  | 2, _ => exact Nat.le_refl 4

theorem distance_symm (a b : Int) : (if a ≤ b then b - a else a - b) = (b - a).natAbs := by
  split
  · omega
  · rename_i h
    omega

theorem int_sign (x : Int) (h : x ≠ 0) : 0 < x * x := by
  rcases Int.lt_or_gt_of_ne h with hx | hx
  · apply Int.mul_pos_of_neg_of_neg
    · exact hx
    · exact hx
  · exact Int.mul_pos hx hx

theorem sum_zero (a b : Nat) : a + b = 0 ↔ a = 0 ∧ b = 0 := by
  constructor
  · intro h
    constructor
    · omega
    · omega
  · rintro ⟨rfl, rfl⟩
    rfl

theorem bool_de_morgan (a b : Bool) : (!(a && b)) = (!a || !b) := by
  cases a
  · rw [Bool.false_and]
    rfl
  · cases b
    · rfl
    · decide

theorem bool_xor_self (a b : Bool) : (a ^^ b) = false ↔ a = b := by
  constructor
  · intro h
    cases a
    · simpa using h.symm
    · simpa using h
  · rintro rfl
    simp

theorem parity (n : Nat) : n % 2 = 0 ∧ (n + 1) % 2 = 1 ∨ n % 2 = 1 ∧ (n + 1) % 2 = 0 := by
  rcases Nat.mod_two_eq_zero_or_one n with h | h
  · left
    refine ⟨h, ?_⟩
    omega
  · right
    constructor
    · exact h
    · omega

theorem gcd_dvd_sum (a b : Nat) : Nat.gcd a b ∣ a + b := by
  apply Nat.dvd_add
  · apply Nat.gcd_dvd_left
  · apply Nat.gcd_dvd_right

theorem factorial_grows (n : Nat) : factorial n ≤ factorial (n + 1) := by
  have h : 0 < n + 1 := by omega
  rw [factorial]
  exact Nat.le_mul_of_pos_left _ h

end Numbers

section Functions

def Injective {α β : Type} (f : α → β) : Prop := ∀ x y, f x = f y → x = y

def Surjective {α β : Type} (f : α → β) : Prop := ∀ y, ∃ x, f x = y

def iterate {α : Type} (f : α → α) : Nat → α → α
  | 0, x => x
  | n + 1, x => f (iterate f n x)

theorem injective_comp (α β : Type) (f : α → β) (hf : Injective f) (γ : Type) (g : β → γ) (hg : Injective g) :
    Injective (g ∘ f) := by
  intro x y h
  apply hf
  apply hg
  exact h

theorem surjective_comp (α β : Type) (f : α → β) (hf : Surjective f) (γ : Type) (g : β → γ) (hg : Surjective g) :
    Surjective (g ∘ f) := by
  intro z
  obtain ⟨y, rfl⟩ := hg z
  obtain ⟨x, rfl⟩ := hf y
  exact ⟨x, rfl⟩

theorem injective_of_comp (α β : Type) (f : α → β) (γ : Type) (g : β → γ) (h : Injective (g ∘ f)) : Injective f := by
  intro x y e
  apply h
  show g (f x) = g (f y)
  rw [e]

theorem surjective_of_comp (α β : Type) (f : α → β) (γ : Type) (g : β → γ) (h : Surjective (g ∘ f)) :
    Surjective g := by
  intro z
  obtain ⟨x, hx⟩ := h z
  refine ⟨f x, ?_⟩
  exact hx

theorem cancel_left (α β : Type) (f : α → β) (hf : Injective f) (γ : Type) (g h : γ → α) (e : f ∘ g = f ∘ h) :
    g = h := by
  funext x
  apply hf
  exact congrFun e x

theorem cancel_right (α β : Type) (f : α → β) (hf : Surjective f) (γ : Type) (g h : β → γ) (e : g ∘ f = h ∘ f) :
    g = h := by
  funext y
  obtain ⟨x, hx⟩ := hf y
  rw [← hx]
  exact congrFun e x

theorem involution_bijective (α : Type) (f : α → α) (h : ∀ x, f (f x) = x) : Injective f ∧ Surjective f := by
  constructor
  · intro x y e
    rw [← h x]
    rw [e]
    apply h
  · intro y
    exact ⟨f y, h y⟩

theorem iterate_fixed (n : Nat) (α : Type) (f : α → α) (x : α) (h : f x = x) : iterate f n x = x := by
  induction n with
  | zero => rfl
  | succ n ih =>
    rw [iterate]
    rw [ih]
    exact h

theorem iterate_add (m n : Nat) (α : Type) (f : α → α) (x : α) :
    iterate f (m + n) x = iterate f n (iterate f m x) := by
  induction n with
  | zero => simp [iterate]
  | succ n ih =>
    rw [← Nat.add_assoc]
    simp only [iterate]
    rw [ih]

theorem iterate_injective (n : Nat) (α : Type) (f : α → α) (hf : Injective f) : Injective (iterate f n) := by
  induction n with
  | zero =>
    intro x y h
    exact h
  | succ n ih =>
    intro x y h
    apply ih
    exact hf _ _ h

theorem iterate_invariant (n : Nat) (α : Type) (p : α → Prop) (f : α → α) (h : ∀ x, p x → p (f x)) (x : α)
    (hx : p x) : p (iterate f n x) := by
  induction n with
  | zero => exact hx
  | succ n ih =>
    apply h
    exact ih

theorem pair_eq (α : Type) (a b : α) (β : Type) (c d : β) : (a, c) = (b, d) ↔ a = b ∧ c = d := by
  constructor
  · intro h
    cases h
    exact ⟨rfl, rfl⟩
  · rintro ⟨rfl, rfl⟩
    rfl

theorem sum_cases (α : Type) (p : α → Prop) (h : ∀ a, p a) (β : Type) (s : α ⊕ β) :
    (∃ a, s = .inl a ∧ p a) ∨ ∃ b, s = .inr b := by
  cases s with
  | inl a =>
    left
    refine ⟨a, rfl, ?_⟩
    apply h
  | inr b =>
    right
    exact ⟨b, rfl⟩

theorem option_map_none (α : Type) (o : Option α) (β : Type) (f : α → β) : o.map f = none ↔ o = none := by
  cases o with
  | none => simp
  | some a =>
    constructor
    · intro h
      cases h
    · intro h
      contradiction

theorem option_bind_some (α : Type) (o : Option α) (β : Type) (f : α → β) :
    o.bind (fun a => some (f a)) = o.map f := by
  cases o
  · rfl
  · rw [Option.bind_some]
    rfl

theorem option_default (α : Type) (o : Option α) (d : α) : o.getD d = d ∨ o = some (o.getD d) := by
  cases o
  · left
    rfl
  · right
    simp

theorem family_ext (n : Nat) (π : Fin n → Type) (f g : (i : Fin n) → π i) : f = g ↔ ∀ i, f i = g i := by
  constructor
  · intro h i
    rw [h]
  · intro h
    funext i
    exact h i

end Functions

section Lists

def copies {α : Type} (a : α) : Nat → List α
  | 0 => []
  | n + 1 => a :: copies a n

def stutter {α : Type} : List α → List α
  | [] => []
  | a :: l => a :: a :: stutter l

def total : List Nat → Nat
  | [] => 0
  | n :: l => n + total l

theorem length_copies (n : Nat) (α : Type) (a : α) : (copies a n).length = n := by
  induction n with
  | zero => rfl
  | succ n ih =>
    rw [copies]
    rw [List.length_cons]
    rw [ih]

theorem mem_copies (n : Nat) (α : Type) (a b : α) (h : b ∈ copies a n) : b = a := by
  induction n with
  | zero => cases h
  | succ n ih =>
    rw [copies, List.mem_cons] at h
    rcases h with h | h
    · exact h
    · exact ih h

theorem map_copies (n : Nat) (α : Type) (a : α) (β : Type) (f : α → β) : (copies a n).map f = copies (f a) n := by
  induction n with
  | zero => rfl
  | succ n ih =>
    simp only [copies, List.map_cons]
    rw [ih]

theorem copies_add (m n : Nat) (α : Type) (a : α) : copies a (n + m) = copies a m ++ copies a n := by
  induction m with
  | zero => simp [copies]
  | succ m ih =>
    rw [← Nat.add_assoc]
    simp [copies, ih]

theorem length_stutter (α : Type) (l : List α) : (stutter l).length = 2 * l.length := by
  induction l with
  | nil => rfl
  | cons a l ih =>
    simp only [stutter, List.length_cons]
    omega

theorem stutter_append (α : Type) (s t : List α) : stutter (s ++ t) = stutter s ++ stutter t := by
  induction s with
  | nil =>
    rw [List.nil_append]
    rfl
  | cons a s ih => simp [stutter, ih]

theorem map_stutter (α : Type) (l : List α) (β : Type) (f : α → β) : (stutter l).map f = stutter (l.map f) := by
  induction l with
  | nil => rfl
  | cons a l ih =>
    simp only [stutter, List.map_cons]
    rw [ih]

theorem stutter_eq_nil (α : Type) (l : List α) : stutter l = [] ↔ l = [] := by
  constructor
  · intro h
    cases l
    · rfl
    · simp [stutter] at h
  · rintro rfl
    rfl

theorem total_append (s t : List Nat) : total (s ++ t) = total s + total t := by
  induction s with
  | nil => simp [total]
  | cons n s ih =>
    simp only [List.cons_append, total]
    omega

theorem total_reverse (l : List Nat) : total l.reverse = total l := by
  induction l with
  | nil => rfl
  | cons n l ih =>
    rw [List.reverse_cons, total_append]
    simp only [total]
    omega

theorem le_total_of_mem (n : Nat) (l : List Nat) (h : n ∈ l) : n ≤ total l := by
  induction h with
  | head l =>
    rw [total]
    apply Nat.le_add_right
  | tail m _ ih =>
    rw [total]
    omega

theorem take_bounds (n : Nat) (α : Type) (l : List α) : (l.take n).length ≤ n ∧ (l.take n).length ≤ l.length := by
  rw [List.length_take]
  constructor
  · apply Nat.min_le_left
  · omega

theorem drop_all (n : Nat) (α : Type) (l : List α) (h : l.length ≤ n) : l.drop n = [] ∧ l.take n = l := by
  constructor
  · rw [List.drop_eq_nil_iff]
    exact h
  · apply List.take_of_length_le
    assumption

theorem mem_append_swap (α : Type) (a : α) (s t : List α) (h : a ∈ s ++ t) : a ∈ t ++ s := by
  rw [List.mem_append] at h ⊢
  cases h with
  | inl hs =>
    right
    exact hs
  | inr ht => exact Or.inl ht

theorem mem_image (α : Type) (l : List α) (a : α) (h : a ∈ l) (β : Type) (f : α → β) : f a ∈ l.reverse.map f := by
  rw [List.mem_map]
  refine ⟨a, ?_, ?_⟩
  · rw [List.mem_reverse]
    exact h
  · rfl

theorem zip_length (α : Type) (s : List α) (β : Type) (t : List β) (h : s.length = t.length) :
    (s.zip t).length = s.length := by
  rw [List.length_zip]
  rw [h]
  apply Nat.min_self

theorem filter_shorter (α : Type) (p : α → Bool) (l : List α) : (l.filter p).length ≤ l.length := by
  induction l with
  | nil => simp
  | cons a l ih =>
    rw [List.filter_cons]
    split
    · simp only [List.length_cons]
      omega
    · exact Nat.le_succ_of_le ih

theorem subset_append_iff (α : Type) (s t u : List α) : (∀ a ∈ s ++ t, a ∈ u) ↔ s ⊆ u ∧ t ⊆ u := by
  constructor
  · intro h
    constructor
    · intro a ha
      apply h
      simp [ha]
    · intro a ha
      exact h a (List.mem_append_right s ha)
  · rintro ⟨hs, ht⟩ a ha
    rcases List.mem_append.mp ha with h | h
    · exact hs h
    · exact ht h

theorem fold_const (n : Nat) (α : Type) (l : List α) : l.foldl (fun k _ => k + 1) n = n + l.length := by
  induction l generalizing n with
  | nil => rfl
  | cons a l ih =>
    rw [List.foldl_cons]
    rw [ih, List.length_cons]
    omega

theorem nonempty_iff (α : Type) (l : List α) : 0 < l.length ↔ ∃ a, a ∈ l := by
  constructor
  · intro h
    cases l with
    | nil => contradiction
    | cons a l =>
      refine ⟨a, ?_⟩
      apply List.mem_cons_self
  · rintro ⟨a, ha⟩
    exact List.length_pos_of_mem ha

theorem array_push (n : Nat) (α : Type) (v : Array α) (h : v.size = n) (a : α) :
    (v.push a).size = n + 1 ∧ a ∈ v.push a := by
  constructor
  · rw [Array.size_push]
    rw [h]
  · simp

end Lists

section Trees

inductive Tree (α : Type) where
  | leaf : Tree α
  | node : Tree α → α → Tree α → Tree α

def size {α : Type} : Tree α → Nat
  | .leaf => 0
  | .node l _ r => size l + 1 + size r

def depth {α : Type} : Tree α → Nat
  | .leaf => 0
  | .node l _ r => max (depth l) (depth r) + 1

def mirror {α : Type} : Tree α → Tree α
  | .leaf => .leaf
  | .node l a r => .node (mirror r) a (mirror l)

def relabel {α β : Type} (f : α → β) : Tree α → Tree β
  | .leaf => .leaf
  | .node l a r => .node (relabel f l) (f a) (relabel f r)

theorem mirror_mirror (α : Type) (t : Tree α) : mirror (mirror t) = t := by
  induction t with
  | leaf => rfl
  | node l a r hl hr =>
    simp only [mirror]
    rw [hl, hr]

theorem size_mirror (α : Type) (t : Tree α) : size (mirror t) = size t := by
  induction t with
  | leaf => rw [mirror]
  | node l a r hl hr =>
    simp only [mirror, size]
    omega

theorem depth_le_size (α : Type) (t : Tree α) : depth t ≤ size t := by
  induction t with
  | leaf =>
    rw [depth]
    apply Nat.zero_le
  | node l a r hl hr =>
    rw [depth, size]
    omega

theorem size_relabel (α : Type) (t : Tree α) (β : Type) (f : α → β) : size (relabel f t) = size t := by
  induction t with
  | leaf => rfl
  | node l a r hl hr =>
    simp only [relabel, size]
    rw [hl]
    rw [hr]

theorem size_eq_zero (α : Type) (t : Tree α) : size t = 0 ↔ t = .leaf := by
  constructor
  · intro h
    cases t with
    | leaf => rfl
    | node l a r =>
      rw [size] at h
      omega
  · intro h
    rw [h, size]

theorem mirror_bijective (α : Type) : Injective (@mirror α) ∧ Surjective (@mirror α) := by
  constructor
  · intro s t h
    rw [← mirror_mirror α s]
    rw [h]
    apply mirror_mirror
  · intro t
    refine ⟨mirror t, ?_⟩
    apply mirror_mirror

end Trees

section Relations

inductive Path {α : Type} (r : α → α → Prop) : α → α → Prop where
  | here (a : α) : Path r a a
  | next {a b c : α} : r a b → Path r b c → Path r a c

def Within {α : Type} (s t : α → Prop) : Prop := ∀ x, s x → t x

theorem path_single (α : Type) (r : α → α → Prop) (a b : α) (h : r a b) : Path r a b := by
  apply Path.next (b := b)
  · exact h
  · constructor

theorem path_trans (α : Type) (r : α → α → Prop) (a b c : α) (h : Path r a b) : Path r b c → Path r a c := by
  induction h with
  | here a =>
    intro h
    exact h
  | next step _ ih =>
    intro h
    apply Path.next step
    exact ih h

theorem path_le (a b : Nat) (h : Path (· < ·) a b) : a ≤ b := by
  induction h with
  | here a => apply Nat.le_refl
  | next step _ ih =>
    apply Nat.le_trans (Nat.le_of_lt step)
    exact ih

theorem kernel_equivalence (α : Type) (a : α) (β : Type) (f : α → α → β) : Equivalence fun x y => f a x = f a y := by
  constructor
  · intro x
    rfl
  · intro x y h
    exact h.symm
  · intro x y z h₁ h₂
    rw [h₁, h₂]

theorem within_antisymm (α : Type) (s t : α → Prop) (h₁ : Within s t) (h₂ : Within t s) : s = t := by
  funext x
  apply propext
  constructor
  · apply h₁
  · apply h₂

theorem within_inter (α : Type) (s t u : α → Prop) (h : Within s fun x => t x ∧ u x) : Within s t ∧ Within s u := by
  constructor
  · intro x hx
    exact (h x hx).1
  · intro x hx
    exact (h x hx).2

theorem within_preimage (α : Type) (s t : α → Prop) (h : Within s t) (β : Type) (f : β → α) :
    Within (s ∘ f) (t ∘ f) := by
  unfold Within
  intro y hy
  apply h
  exact hy

theorem within_image (α : Type) (s : α → Prop) (β : Type) (f : α → β) (t : β → Prop) :
    Within (fun y => ∃ x, s x ∧ f x = y) t ↔ Within s (t ∘ f) := by
  constructor
  · intro h x hx
    apply h
    exact ⟨x, hx, rfl⟩
  · rintro h y ⟨x, hx, rfl⟩
    exact h x hx

end Relations

section Algebra

class Monoid (M : Type) extends Mul M where
  e : M
  assoc : ∀ a b c : M, a * b * c = a * (b * c)
  e_mul : ∀ a : M, e * a = a
  mul_e : ∀ a : M, a * e = a

open Monoid

def power {M : Type} [Monoid M] (a : M) : Nat → M
  | 0 => e
  | n + 1 => power a n * a

theorem neutral_iff (M : Type) [Monoid M] (u : M) : (∀ a, u * a = a) ↔ u = e := by
  constructor
  · intro h
    rw [← h e]
    rw [mul_e]
  · rintro rfl a
    apply e_mul

theorem inverse_unique (M : Type) [Monoid M] (a l r : M) (hl : l * a = e) (hr : a * r = e) : l = r := by
  rw [← mul_e l]
  rw [← hr, ← assoc]
  rw [hl]
  exact e_mul r

theorem power_e (n : Nat) (M : Type) [Monoid M] : power (e : M) n = e := by
  induction n with
  | zero => rfl
  | succ n ih =>
    rw [power, ih]
    apply mul_e

theorem power_add (m n : Nat) (M : Type) [Monoid M] (a : M) : power a (m + n) = power a m * power a n := by
  induction n with
  | zero =>
    rw [power, mul_e]
    rfl
  | succ n ih =>
    rw [← Nat.add_assoc]
    simp only [power]
    rw [ih, assoc]

theorem power_idempotent (n : Nat) (M : Type) [Monoid M] (a : M) (h : a * a = a) : power a (n + 1) = a := by
  induction n with
  | zero =>
    simp only [power]
    exact e_mul a
  | succ n ih =>
    rw [power, ih]
    exact h

theorem map_idempotent (M : Type) [Monoid M] (a : M) (ha : a * a = a) (N : Type) [Monoid N] (f : M → N)
    (hf : ∀ x y, f (x * y) = f x * f y) : f a * f a = f a := by
  rw [← hf]
  congr 1

theorem commute_mul (M : Type) [Monoid M] (a b c : M) (hb : a * b = b * a) (hc : a * c = c * a) :
    a * (b * c) = b * c * a := by
  rw [← assoc, hb]
  rw [assoc, hc]
  symm
  apply assoc

end Algebra

end Demo
