//! The operations on integers and bools. None overflows or traps.

use bytemuck::Pod;
use jax_ext_ir::Op;
use num_traits::{CheckedRem, PrimInt, WrappingAdd, WrappingMul, WrappingSub};

use super::register::Operands;

#[inline(always)]
pub fn apply<T>(op: Op, operands: Operands<'_, '_>)
where
    T: Pod + PrimInt + WrappingAdd + WrappingSub + WrappingMul + CheckedRem,
{
    let (zero, bits) = (T::zero(), 8 * size_of::<T>());
    let distance = |b: T| b.to_usize().filter(|&distance| distance < bits);
    match op {
        Op::Add => operands.binary(|a: T, b| a.wrapping_add(&b)),
        Op::Sub => operands.binary(|a: T, b| a.wrapping_sub(&b)),
        Op::Mul => operands.binary(|a: T, b| a.wrapping_mul(&b)),
        Op::Div => operands
            .binary(|a: T, b| if b == zero { !zero } else { a.checked_div(&b).unwrap_or(a) }),
        Op::Rem => {
            operands.binary(|a: T, b| if b == zero { a } else { a.checked_rem(&b).unwrap_or(zero) })
        }
        Op::Min => operands.binary(T::min),
        Op::Max => operands.binary(T::max),
        Op::BitAnd => operands.binary(|a: T, b| a & b),
        Op::BitOr => operands.binary(|a: T, b| a | b),
        Op::BitXor => operands.binary(|a: T, b| a ^ b),
        Op::ShiftLeft => operands.binary(|a: T, b| distance(b).map_or(zero, |by| a << by)),
        Op::ShiftRight => {
            operands.binary(|a: T, b| distance(b).map_or(a >> (bits - 1) >> 1, |by| a >> by))
        }
        _ => unreachable!("the program was verified"),
    }
}
