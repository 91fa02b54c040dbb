//! The cells, and the choice among them.

mod activations;
mod driver;
mod forget_mult;
mod indrnn;
mod linear_scan;
mod min_gru;
mod qrnn;
mod rg_lru;
mod sru;

use jax_ext_core::DType;
use jax_ext_core::v1::Sweep;
use jax_ext_core::v1::{Cell, MaskKind};
use num_complex::Complex;

use crate::Threads;
use crate::real::Real;
use activations::{Identity, Relu, Tanh};
use driver::Pass;
use forget_mult::ForgetMult;
use indrnn::IndRnn;
use linear_scan::{ConstantScan, LinearScan};
use min_gru::MinGru;
use qrnn::Qrnn;
use rg_lru::RgLru;
use sru::Sru;

/// The properties of a call that its inner loop is compiled for.
#[derive(Clone, Copy)]
pub struct Choice {
    cell: Cell,
    mask: MaskKind,
    state_dtype: DType,
}

impl Choice {
    pub fn of<R>(sweep: &Sweep<R>) -> Self {
        Self { cell: sweep.cell, mask: sweep.mask_kind(), state_dtype: sweep.frame.state_dtype }
    }
}

/// Runs `pass` with the chosen cell.
pub fn run(choice: Choice, pass: impl Pass, threads: &dyn Threads) {
    match choice.state_dtype {
        DType::F64 => run_in::<f64>(choice, pass, threads),
        DType::C64 => run_complex::<f32>(choice.cell, pass, threads),
        DType::C128 => run_complex::<f64>(choice.cell, pass, threads),
        _ => run_in::<f32>(choice, pass, threads),
    }
}

fn run_complex<R: Real>(cell: Cell, pass: impl Pass, threads: &dyn Threads) {
    match cell {
        Cell::LinearScan => pass.run::<Complex<R>, LinearScan, _, _>(threads),
        Cell::ConstantScan => pass.run::<Complex<R>, ConstantScan, _, _>(threads),
        _ => unreachable!("the call was checked"),
    }
}

fn run_in<S: Real>(choice: Choice, pass: impl Pass, threads: &dyn Threads) {
    match choice.mask {
        MaskKind::None => run_masked::<S, false, false>(choice.cell, pass, threads),
        MaskKind::Binary => run_masked::<S, true, false>(choice.cell, pass, threads),
        MaskKind::Fractional => run_masked::<S, true, true>(choice.cell, pass, threads),
    }
}

fn run_masked<S: Real, const MASKED: bool, const FRACTIONAL: bool>(
    cell: Cell,
    pass: impl Pass,
    threads: &dyn Threads,
) {
    match cell {
        Cell::IndRnnRelu => pass.run::<S, IndRnn<Relu, MASKED, FRACTIONAL>, _, _>(threads),
        Cell::IndRnnTanh => pass.run::<S, IndRnn<Tanh, MASKED, FRACTIONAL>, _, _>(threads),
        Cell::LinearScan => pass.run::<S, LinearScan, _, _>(threads),
        Cell::ConstantScan => pass.run::<S, ConstantScan, _, _>(threads),
        Cell::ForgetMult => pass.run::<S, ForgetMult, _, _>(threads),
        Cell::QrnnFoPool => pass.run::<S, Qrnn<MASKED>, 3, _>(threads),
        Cell::QrnnFPool => pass.run::<S, Qrnn<MASKED>, 2, _>(threads),
        Cell::SruIdentity => pass.run::<S, Sru<Identity>, _, _>(threads),
        Cell::SruTanh => pass.run::<S, Sru<Tanh>, _, _>(threads),
        Cell::MinGru => pass.run::<S, MinGru<false>, _, _>(threads),
        Cell::MinGruPositive => pass.run::<S, MinGru<true>, _, _>(threads),
        Cell::RgLru => pass.run::<S, RgLru, _, _>(threads),
    }
}
