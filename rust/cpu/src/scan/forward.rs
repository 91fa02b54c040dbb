//! The forward pass.

use jax_ext_core::scan::{Forward, Scan};

use super::code::Code;
use super::lookups::{self, Lookups};
use super::machine::Machine;
use super::prefetcher::Prefetcher;
use super::register::Register;
use super::sink::{Sink, next_sinks};
use super::source::Source;
use super::tile::{Turns, USUAL_STEPS, tiles};
use super::{strips_of, tile_steps};
use crate::{Threads, tables};

/// Runs a cell program.
pub fn scan_forward(call: Forward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let saved_intervals = call.scan.saved_intervals();
    let Scan { cell, frame, interval, inputs, params, initial_carries, outputs, tables, .. } =
        call.scan;
    let (tables, written) = tables::split(tables);
    let Some(strips) = strips_of(&frame, threads) else { return };
    let code = Code::of(&cell, Vec::new());
    let saves = !call.saved.is_empty();
    let tile_steps = tile_steps(strips, if saves { interval } else { USUAL_STEPS });
    let interval = if saves { interval } else { tile_steps };

    let mut outputs = Sink::of_steps(&frame, outputs, strips);
    let mut saved = Sink::by_channel(call.saved.into_iter().map(Some), saved_intervals, strips);
    let mut finals = Sink::by_channel(call.final_carries, 1, strips);
    let mut ends = lookups::parts(written, &frame, strips);
    strips.for_each(
        threads,
        || ([next_sinks(&mut outputs), next_sinks(&mut saved), next_sinks(&mut finals)], ends()),
        || (Machine::new(&code.setup, tile_steps.min(frame.steps())), Snapshots::default()),
        |(machine, snapshots), strip, ([mut outputs, mut saved, mut finals], ends)| {
            let mut lookups = Lookups::of(&cell, &frame, &inputs, tables.as_ref(), &strip, ends);
            let inputs = Source::of_steps(&frame, &inputs, &strip);
            let mut ahead =
                Prefetcher::new(&inputs, &outputs, frame.steps(), strip.lanes(), &[&code.step], 1);
            machine.start(strip.lanes(), &Source::by_channel(&frame, &params, &strip));
            machine.fill(&code.states, &Source::by_channel(&frame, &initial_carries, &strip), 0);
            snapshots.start(
                if saves { code.states.len() } else { 0 },
                tile_steps / interval,
                strip.lanes() * code.setup.value_bytes,
            );
            for tile in tiles(frame.steps(), tile_steps) {
                ahead.move_on(&tile);
                machine.load(&inputs, &tile);
                lookups.iter().for_each(|lookups| lookups.load(machine, &tile));
                let turns = Turns::forward(tile.len());
                machine.writing(&code.step, &mut outputs, turns, |machine| {
                    machine.run_early(&code.step, turns, &mut ahead);
                    for steps in tiles(tile.len(), interval) {
                        if tile.start + steps.start > 0 {
                            snapshots.take(machine, &code.states);
                        }
                        machine.run_chained(&code.step, Turns::over(steps), &mut ahead);
                    }
                });
                snapshots.store(&mut saved);
                lookups.iter_mut().for_each(|lookups| lookups.store(machine, &code.step, &tile));
            }
            machine.store(&code.states, &mut finals);
        },
    );
}

/// The states that a tile has to save. A sink takes them all at once.
#[derive(Default)]
struct Snapshots {
    states: Vec<Register<'static>>,
    words: usize,
    count: usize,
}

impl Snapshots {
    fn start(&mut self, states: usize, most: usize, bytes: usize) {
        self.states.resize_with(states, Register::default);
        self.states.iter_mut().for_each(|state| state.clear(most, bytes));
        self.words = bytes / size_of::<u32>();
    }

    fn take(&mut self, machine: &Machine<'_>, registers: &[usize]) {
        for (state, &register) in self.states.iter_mut().zip(registers) {
            let words = machine.registers[register].lanes::<u32>(0, self.words);
            state.lanes_mut(self.count, self.words).copy_from_slice(words);
        }
        self.count += 1;
    }

    fn store(&mut self, sinks: &mut [Sink<'_>]) {
        for sink in sinks.iter_mut().filter(|_| self.count > 0) {
            sink.store(Turns::forward(self.count), |value| &self.states[value]);
        }
        self.count = 0;
    }
}
