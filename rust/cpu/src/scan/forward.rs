//! The forward pass.

use jax_ext_core::scan::{Forward, Scan};

use super::code::Code;
use super::machine::Machine;
use super::prefetcher::Prefetcher;
use super::sink::{Sink, next_sinks};
use super::source::Source;
use super::strips_of;
use super::tile::{Turns, USUAL_STEPS, tiles};
use crate::Threads;

/// Runs a cell program.
pub fn scan_forward(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let saved_intervals = call.scan.saved_intervals();
    let Scan { cell, frame, interval, inputs, params, initial_carries, outputs, .. } = call.scan;
    let Some(strips) = strips_of(&frame, threads) else { return };
    let code = Code::of(&cell, Vec::new());
    let tile_steps = if call.saved.is_empty() { USUAL_STEPS } else { interval };

    let mut outputs = Sink::of_steps(&frame, outputs, strips);
    let mut saved = Sink::by_channel(call.saved.into_iter().map(Some), saved_intervals, strips);
    let mut finals = Sink::by_channel(call.final_carries, 1, strips);
    strips.for_each(
        threads,
        || [next_sinks(&mut outputs), next_sinks(&mut saved), next_sinks(&mut finals)],
        || Machine::new(&code.setup, tile_steps.min(frame.steps())),
        |machine, strip, [mut outputs, mut saved, mut finals]| {
            let inputs = Source::of_steps(&frame, &inputs, &strip);
            let mut ahead = Prefetcher::new(&inputs, &outputs, strip.lanes(), &[&code.step], 1);
            machine.start(strip.lanes(), &Source::by_channel(&frame, &params, &strip));
            machine.fill(&code.states, &Source::by_channel(&frame, &initial_carries, &strip), 0);
            for tile in tiles(frame.steps(), tile_steps) {
                if tile.start > 0 {
                    machine.store(&code.states, &mut saved);
                }
                ahead.move_on(&tile);
                machine.load(&inputs, &tile);
                machine.step(&code.step, &mut outputs, Turns::forward(tile.len()), &mut ahead);
            }
            machine.store(&code.states, &mut finals);
        },
    );
}
