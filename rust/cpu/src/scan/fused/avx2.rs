//! Encodes a loop over vectors of eight lanes. It follows the System V convention: `rdi` has a table
//! of arrays, `rsi` the offset in each, and `rdx` the offset at which to stop.

use jax_ext_ir::{Op, Type};

use crate::scan::tape::Instruction;

/// A vector register.
pub type Vector = u8;
/// Those that can hold values. The last one serves within an instruction.
pub const VECTORS: Vector = 15;
const SPARE: Vector = 15;

/// The general registers that hold the table's first entries: `rcx` and `r8` to `r11`, and then
/// those that have to be saved. `rax` serves for the rest.
const BASES: [u8; 9] = [1, 8, 9, 10, 11, 3, 12, 14, 15];
const UNSAVED_BASES: usize = 5;
const RAX: u8 = 0;

pub fn is_available() -> bool {
    #[cfg(all(target_arch = "x86_64", unix))]
    return is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
    #[cfg(not(all(target_arch = "x86_64", unix)))]
    false
}

pub fn can_fuse(op: Op, ty: Type, from: Type) -> bool {
    is_available() && Assembly::default().apply(op, [ty, from], 0, [0; 3]).is_some()
}

/// The map, the prefix and the byte of a VEX instruction, as Intel's manual lists them.
#[derive(Clone, Copy)]
struct Opcode(u8, u8, u8);

const MOVE: Opcode = Opcode(1, 0, 0x10);
const STORE: Opcode = Opcode(1, 0, 0x11);
const SQRT: Opcode = Opcode(1, 0, 0x51);
const AND: Opcode = Opcode(1, 0, 0x54);
const OR: Opcode = Opcode(1, 0, 0x56);
const XOR: Opcode = Opcode(1, 0, 0x57);
const ADD: Opcode = Opcode(1, 0, 0x58);
const MUL: Opcode = Opcode(1, 0, 0x59);
const FROM_INTEGER: Opcode = Opcode(1, 0, 0x5b);
const SUB: Opcode = Opcode(1, 0, 0x5c);
const MIN: Opcode = Opcode(1, 0, 0x5d);
const DIV: Opcode = Opcode(1, 0, 0x5e);
const MAX: Opcode = Opcode(1, 0, 0x5f);
const COMPARE: Opcode = Opcode(1, 0, 0xc2);
const SHIFT: Opcode = Opcode(1, 1, 0x72);
const SAME_BITS: Opcode = Opcode(1, 1, 0x76);
const ADD_PRODUCT: Opcode = Opcode(2, 1, 0xb8);
const BLEND: Opcode = Opcode(3, 1, 0x4a);

/// The predicates of `COMPARE`.
const EQUAL: u8 = 0;
const LESS: u8 = 1;
const AT_MOST: u8 = 2;
const UNORDERED: u8 = 3;
const UNEQUAL: u8 = 4;
/// What `SHIFT` has in place of its first register.
const RIGHT: u8 = 2;
const LEFT: u8 = 6;

/// The body of the loop.
#[derive(Default)]
pub struct Assembly {
    code: Vec<u8>,
    writes: Vec<bool>,
}

impl Assembly {
    /// The whole function, and for each entry of the table that it uses, whether it writes there.
    pub fn finish(self) -> (Vec<u8>, Vec<bool>) {
        let bases = &BASES[..self.writes.len().min(BASES.len())];
        let saved = bases.iter().skip(UNSAVED_BASES);
        let mut code = Vec::from_iter(saved.clone().flat_map(|&x| [0x40 | x >> 3, 0x50 | x & 7])); // push
        code.extend(bases.iter().enumerate().flat_map(|(entry, &base)| load_entry(base, entry)));
        let start = code.len();
        code.extend(self.code);
        code.extend([0x48, 0x83, 0xc6, 32]); // add rsi, 32
        code.extend([0x48, 0x39, 0xd6]); // cmp rsi, rdx
        let back = start as i32 - (code.len() as i32 + 6);
        code.extend([0x0f, 0x82].into_iter().chain(back.to_le_bytes())); // jb to the start
        code.extend(saved.rev().flat_map(|&x| [0x40 | x >> 3, 0x58 | x & 7])); // pop
        code.extend([0xc5, 0xf8, 0x77, 0xc3]); // vzeroupper; ret
        (code, self.writes)
    }

    pub fn load(&mut self, vector: Vector, entry: usize) {
        self.access(MOVE, vector, entry);
    }

    pub fn store(&mut self, vector: Vector, entry: usize) {
        self.access(STORE, vector, entry);
        self.writes[entry] = true;
    }

    /// The result must not be one of the sources, but for the addend of an `Fma`.
    pub fn compute(&mut self, instruction: &Instruction, result: Vector, sources: [Vector; 3]) {
        let Instruction { op, ty, from, .. } = *instruction;
        self.apply(op, [ty, from], result, sources).expect("it can be fused");
    }

    fn apply(
        &mut self,
        op: Op,
        types: [Type; 2],
        to: Vector,
        [a, b, c]: [Vector; 3],
    ) -> Option<()> {
        let is_float = types[1] == Type::F32;
        match op {
            _ if types.iter().any(|ty| ty.bytes() != 4) => return None,
            Op::Bitcast => self.emit(MOVE, to, 0, a),
            Op::BitAnd => self.emit(AND, to, a, b),
            Op::BitOr => self.emit(OR, to, a, b),
            Op::BitXor => self.emit(XOR, to, a, b),
            Op::Select => {
                self.shift(LEFT, SPARE, a, 31);
                self.emit(BLEND, to, c, b);
                self.code.push(SPARE << 4);
            }
            Op::Convert if matches!(types, [Type::F32, Type::Bool | Type::I32]) => {
                self.emit(FROM_INTEGER, to, 0, a);
            }
            Op::Eq if !is_float => {
                self.emit(SAME_BITS, to, a, b);
                self.shift(RIGHT, to, to, 31);
            }
            _ if !is_float => return None,
            Op::Add => self.emit(ADD, to, a, b),
            Op::Sub => self.emit(SUB, to, a, b),
            Op::Mul => self.emit(MUL, to, a, b),
            Op::Div => self.emit(DIV, to, a, b),
            Op::Sqrt => self.emit(SQRT, to, 0, a),
            Op::Fma => {
                if to != c {
                    self.emit(MOVE, to, 0, c);
                }
                self.emit(ADD_PRODUCT, to, a, b);
            }
            Op::Neg => self.with_sign_mask(XOR, to, a, LEFT, 31),
            Op::Abs => self.with_sign_mask(AND, to, a, RIGHT, 1),
            // Each order gives its second operand for a NaN, and for zeros of both signs.
            Op::Min => self.in_both_orders(MIN, OR, to, a, b),
            Op::Max => {
                self.in_both_orders(MAX, AND, to, a, b);
                self.compare(UNORDERED, SPARE, a, b);
                self.emit(OR, to, to, SPARE);
            }
            Op::Eq => self.decide(EQUAL, to, a, b),
            Op::Ne => self.decide(UNEQUAL, to, a, b),
            Op::Lt => self.decide(LESS, to, a, b),
            Op::Le => self.decide(AT_MOST, to, a, b),
            _ => return None,
        }
        Some(())
    }

    fn with_sign_mask(&mut self, opcode: Opcode, to: Vector, a: Vector, direction: u8, by: u8) {
        self.emit(SAME_BITS, SPARE, SPARE, SPARE);
        self.shift(direction, SPARE, SPARE, by);
        self.emit(opcode, to, a, SPARE);
    }

    fn in_both_orders(&mut self, opcode: Opcode, join: Opcode, to: Vector, a: Vector, b: Vector) {
        self.emit(opcode, to, a, b);
        self.emit(opcode, SPARE, b, a);
        self.emit(join, to, to, SPARE);
    }

    /// Gives 0 or 1.
    fn decide(&mut self, predicate: u8, to: Vector, a: Vector, b: Vector) {
        self.compare(predicate, to, a, b);
        self.shift(RIGHT, to, to, 31);
    }

    fn compare(&mut self, predicate: u8, to: Vector, a: Vector, b: Vector) {
        self.emit(COMPARE, to, a, b);
        self.code.push(predicate);
    }

    fn shift(&mut self, direction: u8, to: Vector, from: Vector, by: u8) {
        self.emit(SHIFT, direction, to, from);
        self.code.push(by);
    }

    fn access(&mut self, opcode: Opcode, vector: Vector, entry: usize) {
        self.writes.resize(self.writes.len().max(entry + 1), false);
        let base = BASES.get(entry).copied().unwrap_or(RAX);
        if base == RAX {
            self.code.extend(load_entry(base, entry));
        }
        self.prefix(opcode, vector, 0, base);
        self.code.extend([(vector & 7) << 3 | 0b100, 0x30 | base & 7]); // [base + rsi]
    }

    /// On three registers. An instruction with one source has 0 for the second.
    fn emit(&mut self, opcode: Opcode, first: Vector, second: Vector, third: Vector) {
        self.prefix(opcode, first, second, third);
        self.code.push(0xc0 | (first & 7) << 3 | third & 7);
    }

    fn prefix(&mut self, Opcode(map, prefix, byte): Opcode, first: u8, second: u8, third: u8) {
        let high_bits = !((first >> 3) << 7 | (third >> 3) << 5) & 0xe0;
        self.code.extend([0xc4, high_bits | map, (!second & 15) << 3 | 0b100 | prefix, byte]);
    }
}

/// `mov base, [rdi + 8·entry]`
fn load_entry(base: u8, entry: usize) -> impl Iterator<Item = u8> {
    let instruction = [0x48 | (base >> 3) << 2, 0x8b, 0x87 | (base & 7) << 3];
    instruction.into_iter().chain((8 * entry as u32).to_le_bytes())
}
