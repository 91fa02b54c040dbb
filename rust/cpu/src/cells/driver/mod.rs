//! The scan engine: everything about a recurrence but its arithmetic.
//!
//! The passes handle time, flags and dtypes. They hand tiles of the state's type to
//! a cell's kernel: the arrays' own memory where it has that type, and otherwise converted copies.

mod backward;
mod forward;
mod kernels;
mod route;
mod steps;

use jax_ext_core::v1::Sweep;

use crate::Threads;
use crate::memory::MAX_LANES;
use crate::simd::Isa;
use crate::state::State;
use crate::strip::{is_time_major, rows_share};
use crate::strips::Strips;
use kernels::Kernels;

/// Fewer lanes than this leave vectors part empty, and do not repay a call for each step.
const NARROW: usize = 16;

/// What a cell sees of one channel at one step, given `I` blocks of inputs and `P` parameters.
#[derive(Clone, Copy)]
pub struct Step<S, const I: usize, const P: usize> {
    pub inputs: [S; I],
    pub params: [S; P],
    pub mask: S,
    /// Whether its flag says that it starts from nothing.
    pub is_fresh: bool,
    pub isa: Isa,
}

/// A step's results, or their cotangents.
pub struct Advanced<S> {
    pub state: S,
    pub output: S,
}

impl<S: State> Advanced<S> {
    /// The results of a step whose output is its state.
    #[inline(always)]
    pub fn exposing(state: S) -> Self {
        Self { state, output: state }
    }

    /// `slope` times the sum of both cotangents, which like a step is rounded once.
    #[inline(always)]
    pub fn times(&self, slope: S, isa: Isa) -> S {
        slope.times_plus(self.state, slope * self.output, isa)
    }
}

/// The cotangents of what a step read.
pub struct Gradients<S, const I: usize, const P: usize> {
    pub previous: S,
    pub inputs: [S; I],
    pub params: [S; P],
}

/// One step of a recurrence, and its derivative. All must inline and not branch, to vectorise.
pub trait Cell<S, const I: usize, const P: usize> {
    /// Replaces inputs by functions of themselves, before the other two see them. It runs as a loop
    /// of its own, which pays where one exponential would wait for another. Gradients are still
    /// those of the original inputs.
    #[inline(always)]
    fn activate(inputs: [S; I], _: Isa) -> [S; I] {
        inputs
    }

    fn advance(step: Step<S, I, P>, previous: S) -> Advanced<S>;

    fn pull_back(
        step: Step<S, I, P>,
        previous: S,
        state: S,
        cotangents: Advanced<S>,
    ) -> Gradients<S, I, P>;
}

/// A forward or backward call, which can run with any cell.
pub trait Pass: Sized {
    fn run_kernels<S: State, const I: usize, const P: usize>(
        self,
        kernels: Kernels<S, I, P>,
        threads: &dyn Threads,
    );

    fn run<S: State, C: Cell<S, I, P>, const I: usize, const P: usize>(
        self,
        threads: &dyn Threads,
    ) {
        self.run_kernels(Kernels::of::<C>(), threads);
    }
}

/// Rows that share their flags join one strip if they lie side by side, if they are too short to
/// repay a strip each, or if they are narrow and filling vectors saves more than gathering costs.
fn strips_of(sweep: &Sweep<&[u8]>, threads: &dyn Threads) -> Option<Strips> {
    const FEW_STEPS: usize = 16;
    let frame = &sweep.frame;
    let fills_vectors = frame.channels() < NARROW && !sweep.cell.is_cheap();
    let gains = is_time_major(frame) || frame.steps() <= FEW_STEPS || fills_vectors;
    Strips::new(frame, MAX_LANES, gains && rows_share(frame, &sweep.flags), threads.count())
}
