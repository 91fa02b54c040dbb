//! A strip's parameter gradients in `f64`. The machine's registers hold only their latest terms.

use jax_ext_core::DType;
use jax_ext_ir::Type;

use super::machine::Machine;
use crate::elements::{add_to, narrow};
use crate::simd::vectorised;

pub struct Totals<'a> {
    /// The registers of the subtotals, and their types.
    registers: &'a [usize],
    types: &'a [Type],
    /// By gradient and lane.
    values: Vec<f64>,
}

impl<'a> Totals<'a> {
    pub fn new(registers: &'a [usize], types: &'a [Type]) -> Self {
        Self { registers, types, values: Vec::new() }
    }

    pub fn start(&mut self, machine: &mut Machine<'_>) {
        self.values.clear();
        self.values.resize(self.registers.len() * machine.lanes, 0.0);
        self.clear_subtotals(machine);
    }

    pub fn take_subtotals(&mut self, machine: &mut Machine<'_>) {
        let (lanes, subtotals) = (machine.lanes, self.registers.iter().zip(self.types));
        for (totals, (&register, ty)) in self.values.chunks_exact_mut(lanes).zip(subtotals) {
            vectorised(
                #[inline(always)]
                |_| match ty {
                    Type::F32 => add_to::<f32>(totals, machine.registers[register].lanes(0, lanes)),
                    _ => add_to::<f64>(totals, machine.registers[register].lanes(0, lanes)),
                },
            );
        }
        self.clear_subtotals(machine);
    }

    /// Rounds the totals to `dtype`, into the subtotals' registers.
    pub fn put_back(&self, machine: &mut Machine<'_>, dtype: DType) {
        for (totals, &register) in self.values.chunks_exact(machine.lanes).zip(self.registers) {
            let bytes = machine.registers[register].lanes_mut(0, totals.len() * dtype.size());
            narrow(dtype, totals, bytes);
        }
    }

    fn clear_subtotals(&self, machine: &mut Machine<'_>) {
        for (&register, ty) in self.registers.iter().zip(self.types) {
            machine.registers[register].lanes_mut(0, machine.lanes * ty.bytes()).fill(0u8);
        }
    }
}
