//! The backward pass. It recomputes a tile's states from the saved ones, or from those that it recalls
//! from the inputs before it, and then pulls the cotangents back.

use bytemuck::cast_slice;
use jax_ext_core::scan::{Backward, ByChannel, Scan};
use jax_ext_core::{Array, DType, Frame};

use super::code::Code;
use super::lookups::{self, Lookups};
use super::machine::Machine;
use super::prefetcher::Prefetcher;
use super::sink::{Sink, next_sinks};
use super::source::Source;
use super::tile::{MOST_STEPS, Turns, USUAL_STEPS, tiles};
use super::totals::Totals;
use super::{strips_of, tile_steps};
use crate::shares::sum_rows;
use crate::{Threads, tables};

/// Runs a cell program's backward pass.
pub fn scan_backward(call: Backward<&[u8], &mut [u8]>, threads: &dyn Threads) {
    let Backward { scan, saved, d_final_carries, d_initial_carries, d_params, .. } = call;
    let Scan {
        cell,
        frame,
        interval,
        inputs,
        params,
        initial_carries,
        outputs,
        tables,
        scratch,
        ..
    } = scan;
    let (tables, written) = tables::split(tables);
    let Some(strips) = strips_of(&frame, threads) else {
        return d_params.into_iter().flatten().for_each(|d_param| d_param.memory.fill(0));
    };
    let parts = |d_param: &Option<Array<_>>| d_param.as_ref().map_or(1, |x| x.dtype.parts());
    let wanted: Vec<_> = d_params.iter().flat_map(|x| vec![x.is_some(); parts(x)]).collect();
    let terms = cell.program.param_terms().into_iter().zip(&wanted).filter(|x| *x.1);
    let sum_types: Vec<_> = terms.map(|(term, _)| cell.program.graph.ty(term)).collect();
    let (code, recalls) = (Code::of(&cell, wanted), saved.is_empty());
    let sums = &code.adjoints[code.adjoints.len() - sum_types.len()..];
    let saved: ByChannel<_> = saved.into_iter().map(Some).collect();
    let tile_steps = tile_steps(strips, if recalls { USUAL_STEPS } else { interval });
    let longest_tile = tile_steps.min(frame.steps());

    let mut outputs = Sink::of_steps(&frame, outputs, strips);
    let mut d_initials = Sink::by_channel(d_initial_carries, 1, strips);
    let mut shares =
        Sink::by_channel(rooms(&frame, &d_params, scratch.memory).map(Some), 1, strips);
    let mut d_starts = lookups::parts(written, &frame, strips);
    strips.for_each(
        threads,
        || {
            (
                [next_sinks(&mut outputs), next_sinks(&mut d_initials), next_sinks(&mut shares)],
                d_starts(),
            )
        },
        || (Machine::new(&code.setup, longest_tile), Totals::new(sums, &sum_types)),
        |(machine, totals), strip, ([mut outputs, mut d_initials, mut shares], d_starts)| {
            let mut lookups =
                Lookups::of(&cell, &frame, &inputs, tables.as_ref(), &strip, d_starts);
            let (lanes, of) = (strip.lanes(), |arrays| Source::by_channel(&frame, arrays, &strip));
            let inputs = Source::of_steps(&frame, &inputs, &strip);
            let (starts, saved) = (of(&initial_carries), of(&saved));
            let tapes = [&code.recompute, &code.step];
            let mut ahead = Prefetcher::new(&inputs, &outputs, frame.steps(), lanes, &tapes, -1);
            machine.start(lanes, &of(&params));
            machine.fill(&code.adjoints, &of(&d_final_carries), 0);
            totals.start(machine);
            for tile in tiles(frame.steps(), tile_steps).rev() {
                ahead.move_on(&tile);
                match (tile.start / interval).checked_sub(1) {
                    Some(slot) if !recalls => machine.fill(&code.states, &saved, slot),
                    _ => machine.fill(&code.states, &starts, 0),
                }
                if recalls && tile.start > 0 {
                    machine.load(&inputs, &(tile.start - 1..tile.start));
                    machine.run(&code.recompute, Turns::only(0), &mut ahead);
                }
                machine.load(&inputs, &tile);
                lookups.iter().for_each(|lookups| lookups.load(machine, &tile));
                machine.run(&code.recompute, Turns::forward(tile.len()), &mut ahead);
                let turns = Turns::backward(tile.len());
                machine.writing(&code.step, &mut outputs, turns, |machine| {
                    machine.run(&code.step, turns, &mut ahead)
                });
                lookups.iter_mut().for_each(|lookups| lookups.store(machine, &code.step, &tile));
                if tile.start.is_multiple_of(MOST_STEPS) {
                    totals.take_subtotals(machine);
                }
            }
            totals.put_back(machine, frame.state_dtype);
            machine.store(&code.adjoints, &mut d_initials);
            machine.store(sums, &mut shares);
        },
    );
    drop((outputs, d_initials, shares));
    let rooms: Vec<_> = rooms(&frame, &d_params, scratch.memory).collect();
    for (mut d_param, shares) in d_params.into_iter().flatten().zip(rooms) {
        match frame.state_dtype {
            DType::F32 => sum_rows::<f32>(&frame, cast_slice(shares.memory), &mut d_param),
            _ => sum_rows::<f64>(&frame, cast_slice(shares.memory), &mut d_param),
        }
    }
}

/// Where in scratch the rows' shares of each wanted gradient lie.
fn rooms<'a>(
    frame: &Frame,
    d_params: &ByChannel<&mut [u8]>,
    scratch: &'a mut [u8],
) -> impl Iterator<Item = Array<&'a mut [u8]>> + use<'a> {
    let dtypes: Vec<_> = d_params.iter().flatten().map(|d_param| d_param.dtype).collect();
    let shape = vec![frame.rows(), frame.channels()];
    let bytes = frame.rows() * frame.channels() * dtypes.first().map_or(1, |dtype| dtype.size());
    let rooms = dtypes.into_iter().zip(scratch.chunks_exact_mut(bytes));
    rooms.map(move |(dtype, memory)| Array { dtype, shape: shape.clone(), memory })
}
