//! The forward pass.

use jax_ext_core::scan::{Forward, Scan};
use jax_ext_ir::Leaf;

use super::machine::Machine;
use super::ports::{Sink, Source, next_sinks, store_all, wanted};
use super::register::{LANES, Register};
use super::tape::Assembler;
use crate::Threads;
use crate::strips::Strips;

/// How many steps ahead the inputs are prefetched.
const LEAD: isize = 2;

/// Runs a cell program.
pub fn scan_forward(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let saved_intervals = call.scan.saved_intervals();
    let Scan { cell, frame, interval, inputs, params, initial_carries, outputs, .. } = call.scan;
    let Some(strips) = Strips::new(&frame, LANES, true, threads.count()) else { return };
    let program = &cell.program;
    let mut assembler = Assembler::new(program);
    let states = assembler.leaves(Leaf::State, program.states.len());
    let param_registers = assembler.leaves(Leaf::Param, params.len());
    let tape = assembler.tape(&[&program.next[..], &program.outputs].concat());
    let (next_registers, output_registers) = tape.results.split_at(states.len());

    let mut outputs = Sink::of_steps(&frame, outputs, strips);
    let mut saved: Vec<_> =
        call.saved.into_iter().map(|x| Sink::of_rows(x, saved_intervals, strips)).collect();
    let (final_states, mut finals) = wanted(call.final_carries, strips);
    strips.for_each(
        threads,
        || [next_sinks(&mut outputs), next_sinks(&mut saved), next_sinks(&mut finals)],
        || (Machine::new(&assembler), vec![Register::new(); states.len()]),
        |(machine, next), strip, [mut outputs, mut saved, mut finals]| {
            let of_rows = |array| Source::of_rows(&frame, array, &strip);
            let inputs = Source::of_steps(&frame, &inputs, &strip);
            machine.start(
                &assembler,
                strip.lanes(),
                params.iter().map(of_rows).zip(param_registers.clone()),
            );
            for (carry, state) in initial_carries.iter().zip(next.iter_mut()) {
                of_rows(carry).load(0, state);
            }
            for step in 0..frame.steps() {
                if step > 0 && step % interval == 0 {
                    store_all(&mut saved, step / interval - 1, next.iter());
                }
                inputs.iter().for_each(|input| input.prefetch(step as isize + LEAD));
                machine.exchange(&states, next);
                machine.run(&tape, &inputs, step);
                store_all(
                    &mut outputs,
                    step,
                    output_registers.iter().map(|&at| &machine.registers[at]),
                );
                machine.keep(next_registers, &program.states, next);
            }
            store_all(&mut finals, 0, final_states.iter().map(|&state| &next[state]));
        },
    );
}
