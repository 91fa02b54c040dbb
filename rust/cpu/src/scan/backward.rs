//! The backward pass. It recomputes an interval's states from the saved ones, and then pulls the
//! cotangents back through it.

use std::mem::take;
use std::ops::Range;

use bytemuck::cast_slice;
use jax_ext_core::scan::{Backward, Scan};
use jax_ext_core::{Array, DType};
use jax_ext_ir::{Leaf, Program, Type};

use super::machine::Machine;
use super::ports::{Sink, Source, next_sinks, store_all, wanted};
use super::register::{LANES, Register};
use super::tape::{Assembler, Tape};
use crate::Threads;
use crate::shares::sum_rows;
use crate::simd::vectorised;
use crate::state::{add_to, narrow};
use crate::strips::Strips;

/// The program's tapes, and the registers of its leaves.
struct Code<'a> {
    program: &'a Program,
    assembler: Assembler<'a>,
    states: Vec<usize>,
    adjoints: Vec<usize>,
    params: Vec<usize>,
    adjoint_types: Vec<Type>,
    term_types: Vec<Type>,
    recompute: Tape,
    /// Its results are the previous adjoints, the wanted parameters' terms, and the outputs.
    pull_back: Tape,
}

impl<'a> Code<'a> {
    fn new(program: &'a Program, is_wanted: impl Fn(usize) -> bool) -> Self {
        let mut assembler = Assembler::new(program);
        let previous = program.previous_adjoints();
        let terms = program.param_terms().into_iter().enumerate();
        let terms: Vec<_> =
            terms.filter_map(|(index, term)| is_wanted(index).then_some(term)).collect();
        Self {
            program,
            states: assembler.leaves(Leaf::State, program.states.len()),
            adjoints: assembler.leaves(Leaf::Adjoint, previous.len()),
            params: assembler.leaves(Leaf::Param, program.params.len()),
            adjoint_types: previous.iter().map(|&value| program.graph.ty(value)).collect(),
            term_types: terms.iter().map(|&value| program.graph.ty(value)).collect(),
            recompute: assembler.tape(&program.next),
            pull_back: assembler.tape(&[&previous[..], &terms, &program.outputs].concat()),
            assembler,
        }
    }
}

struct Workspace {
    machine: Machine,
    /// The states before each step of an interval.
    history: Vec<Vec<Register>>,
    adjoints: Vec<Register>,
    /// In `f64`, so that their error does not grow with the number of steps.
    totals: Vec<Register>,
}

impl Workspace {
    fn new(code: &Code<'_>, interval: usize) -> Self {
        let registers = |count| vec![Register::new(); count];
        Self {
            machine: Machine::new(&code.assembler),
            history: vec![registers(code.states.len()); interval],
            adjoints: registers(code.adjoints.len()),
            totals: registers(code.term_types.len()),
        }
    }

    /// Fills the history in from its first entry.
    fn recompute(&mut self, code: &Code<'_>, inputs: &[Source<'_>], steps: Range<usize>) {
        for (at, step) in (steps.start..steps.end - 1).enumerate() {
            self.machine.exchange(&code.states, &mut self.history[at]);
            self.machine.run(&code.recompute, inputs, step);
            self.machine.keep(
                &code.recompute.results,
                &code.program.states,
                &mut self.history[at + 1],
            );
            self.machine.exchange(&code.states, &mut self.history[at]);
        }
    }

    fn pull_back(
        &mut self,
        code: &Code<'_>,
        inputs: &[Source<'_>],
        outputs: &mut [Sink<'_>],
        steps: Range<usize>,
    ) {
        let Self { machine, history, adjoints, totals } = self;
        let (previous, rest) = code.pull_back.results.split_at(adjoints.len());
        let (terms, gradients) = rest.split_at(totals.len());
        for step in steps.clone().rev() {
            inputs.iter().for_each(|input| input.prefetch(step as isize - history.len() as isize));
            machine.exchange(&code.states, &mut history[step - steps.start]);
            machine.exchange(&code.adjoints, adjoints);
            machine.run(&code.pull_back, inputs, step);
            machine.keep(previous, &code.adjoint_types, adjoints);
            store_all(outputs, step, gradients.iter().map(|&at| &machine.registers[at]));
            for ((total, &term), ty) in totals.iter_mut().zip(terms).zip(&code.term_types) {
                let (total, term) = (total.lanes_mut(machine.lanes), &machine.registers[term]);
                vectorised(
                    #[inline(always)]
                    |_| match ty {
                        Type::F32 => add_to::<f32>(total, term.lanes(total.len())),
                        _ => add_to::<f64>(total, term.lanes(total.len())),
                    },
                );
            }
        }
    }
}

/// Runs a cell program's backward pass.
pub fn scan_backward(call: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let Backward { scan, saved, d_final_carries, d_initial_carries, d_params, .. } = call;
    let Scan { cell, frame, interval, inputs, params, initial_carries, outputs, scratch, .. } =
        scan;
    let Some(strips) = Strips::new(&frame, LANES, true, threads.count()) else {
        return d_params.into_iter().flatten().for_each(|d_param| d_param.memory.fill(0));
    };
    let code = Code::new(&cell.program, |index| d_params[index].is_some());
    let (sum_dtype, shape) = (frame.state_dtype, vec![frame.rows(), frame.channels()]);
    let share_bytes = frame.rows() * frame.channels() * sum_dtype.size();

    let mut outputs = Sink::of_steps(&frame, outputs, strips);
    let (wanted_adjoints, mut d_initials) = wanted(d_initial_carries, strips);
    let rooms = scratch.memory.chunks_exact_mut(share_bytes).take(code.term_types.len());
    let of_rows = |memory| Array { dtype: sum_dtype, shape: shape.clone(), memory };
    let mut shares: Vec<_> = rooms.map(|room| Sink::of_rows(of_rows(room), 1, strips)).collect();
    strips.for_each(
        threads,
        || (next_sinks(&mut outputs), next_sinks(&mut d_initials), next_sinks(&mut shares)),
        || Workspace::new(&code, interval),
        |workspace, strip, (mut outputs, mut d_initials, mut shares)| {
            let (lanes, of_rows) = (strip.lanes(), |array| Source::of_rows(&frame, array, &strip));
            let inputs = Source::of_steps(&frame, &inputs, &strip);
            workspace.machine.start(
                &code.assembler,
                lanes,
                params.iter().map(of_rows).zip(code.params.clone()),
            );
            workspace.totals.iter_mut().for_each(|total| total.lanes_mut(lanes).fill(0f64));
            for (adjoint, given) in workspace.adjoints.iter_mut().zip(&d_final_carries) {
                match given {
                    Some(array) => of_rows(array).load(0, adjoint),
                    None => adjoint.lanes_mut(lanes).fill(0u64),
                }
            }
            for first in (0..frame.steps()).step_by(interval).rev() {
                let (starts, slot) = (first / interval)
                    .checked_sub(1)
                    .map_or((&initial_carries, 0), |slot| (&saved, slot));
                starts
                    .iter()
                    .zip(&mut workspace.history[0])
                    .for_each(|(x, state)| of_rows(x).load(slot, state));
                let steps = first..frame.steps().min(first + interval);
                workspace.recompute(&code, &inputs, steps.clone());
                workspace.pull_back(&code, &inputs, &mut outputs, steps);
            }
            store_all(
                &mut d_initials,
                0,
                wanted_adjoints.iter().map(|&at| &workspace.adjoints[at]),
            );
            let mut rounded = take(&mut workspace.history[0][0]);
            for (share, total) in shares.iter_mut().zip(&workspace.totals) {
                narrow::<f64>(
                    sum_dtype,
                    total.lanes(lanes),
                    rounded.lanes_mut(lanes * sum_dtype.size()),
                );
                share.store(0, 0, &rounded);
            }
            workspace.history[0][0] = rounded;
        },
    );
    drop(shares);
    for (mut d_param, shares) in
        d_params.into_iter().flatten().zip(scratch.memory.chunks_exact(share_bytes))
    {
        match sum_dtype {
            DType::F32 => sum_rows::<f32>(&frame, cast_slice(shares), &mut d_param),
            _ => sum_rows::<f64>(&frame, cast_slice(shares), &mut d_param),
        }
    }
}
