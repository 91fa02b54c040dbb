//! Chooses an engine and a tile's shape. A pure function of the call's shape and the device.
//!
//! The aim is enough bytes in flight on every multiprocessor. `benchmarks/tune.py` times the
//! alternatives. Only a few tilings exist for each variant, so most new shapes reuse a kernel.

use super::tiling::{CHUNK_STEPS, Engine, Tiling, lead_in};
use super::workload::{Workload, operand_registers};
use crate::{Device, Pass, WARP_SIZE};

/// The warps that a multiprocessor holds at 128 registers a thread, which most plans allow.
const RESIDENT_WARPS: usize = 16;
/// Three blocks of four warps, at 168 registers.
const ROOMY_WARPS: usize = 12;
/// The registers that a relay holds from one tile to the next.
const RELAY_REGISTERS: usize = 16;
/// The registers for a slice's operands. Arithmetic takes the rest.
const FULL_SLICE: usize = 64;
const HALF_SLICE: usize = 32;
/// A block gets through shorter rows before a split could pay for clearing the board.
const SHORTEST_SPLIT: usize = 1025;
/// One block checks all of a column's chunks.
const MOST_CHUNKS: usize = 64;
/// The most that a slice holds for each step and channel, if the step is to count as light.
const LIGHT_STEP_BYTES: usize = 12;
/// How many times shorter than the row an overlapped block's walk must be. It may all be in vain.
const LEAST_GAIN: usize = 6;
/// The rows in a stack, and the most steps that they may have.
const STACK: usize = 8;
const LONGEST_STACKED: usize = 32;
const SECTOR_BYTES: usize = 32;
/// With less of the L2 cache for each multiprocessor, warmed slices could be evicted unread.
const CACHE_FOR_WARMING: usize = 256 << 10;

pub fn choose_tiling(work: &Workload, device: Device) -> Tiling {
    #[cfg(feature = "tuning")]
    if let Some(tiling) = forced_tiling(work) {
        return Tiling { steps: allowed(work, tiling).steps, ..tiling };
    }
    let tiling = allowed(work, preferred(work, device.multiprocessors));
    let has_cache = device.cache_bytes >= CACHE_FOR_WARMING * device.multiprocessors;
    Tiling { warms: tiling.warms && has_cache, ..tiling }
}

/// The nearest tiling that the pass can run with.
fn allowed(work: &Workload, tiling: Tiling) -> Tiling {
    let steps = tiling.steps.clamp(*work.slice_steps.start(), *work.slice_steps.end());
    let most_warps = match () {
        _ if !work.fits(1, operand_registers(RESIDENT_WARPS)) => RESIDENT_WARPS / 2,
        _ if steps > tiling.steps => RESIDENT_WARPS,
        _ => usize::MAX,
    };
    let [max_warps, resident_warps] =
        [tiling.max_warps, tiling.resident_warps].map(|n| n.min(most_warps));
    Tiling { steps, max_warps, resident_warps, ..tiling }
}

fn preferred(work: &Workload, processors: usize) -> Tiling {
    let folds = folds_for_narrow_rows(work);
    let registers = operand_registers(RESIDENT_WARPS) - RELAY_REGISTERS;
    // A mask's loads bring in few bytes, so more threads must have them in flight.
    let warps = processors * if work.is_masked_forward() { 2 } else { 1 };
    let width = if folds > 1 { 1 } else { work.narrowed(work.width_for(warps), registers, true) };
    // How many warps each block can have, with all blocks resident at once.
    let room = processors * RESIDENT_WARPS / (work.warps_across(width) * folds);
    let splits = room >= 3 * RESIDENT_WARPS && work.steps >= SHORTEST_SPLIT;
    let composes = work.map_size.is_some();

    if folds > 1 {
        narrow(work, folds, room, splits)
    } else if work.steps <= 8 || room < 2 && (work.steps < 256 || !composes) {
        solo(work, processors)
    } else if !composes {
        overlapped(work, processors, room).unwrap_or_else(|| serial(work, processors, room))
    } else {
        splits
            .then(|| split(work))
            .flatten()
            .unwrap_or_else(|| parallel(work, width, processors, room))
    }
}

fn plain(engine: Engine, width: usize, steps: usize, max_warps: usize) -> Tiling {
    let resident_warps = RESIDENT_WARPS;
    Tiling { engine, width, steps, max_warps, resident_warps, folds: 1, warms: false }
}

fn power_of_two_within(limit: usize) -> usize {
    1 << limit.max(1).ilog2()
}

/// Whether a slice has too few bytes in flight to keep memory busy by itself.
fn has_few_loads(work: &Workload, width: usize, steps: usize) -> bool {
    let recomputed = usize::from(work.recomputes) * work.carry_size * work.state_bytes;
    steps * width * work.channel_bytes().saturating_sub(recomputed) <= 4 * HALF_SLICE
}

/// For columns that fill the GPU by themselves, or rows too short to share.
fn solo(work: &Workload, processors: usize) -> Tiling {
    let is_backward = work.pass == Pass::Backward;
    // A stack's blocks have too many warps for three to be resident.
    let is_roomy = work.recomputes && work.steps > LONGEST_STACKED;
    let warps = if is_roomy { ROOMY_WARPS } else { RESIDENT_WARPS };
    let width =
        work.narrowed(work.width_for(4 * processors), operand_registers(warps), is_backward);
    let registers =
        if is_backward || work.steps <= LONGEST_STACKED { FULL_SLICE } else { HALF_SLICE };
    let steps = if is_roomy {
        *work.slice_steps.start()
    } else {
        work.steps_within(registers, width).min(work.steps.next_power_of_two())
    };
    let slice = steps * work.step_registers(width);
    // Short slices have few bytes in flight, so more warps must make up for them.
    let is_short = slice <= HALF_SLICE / 2 && work.state_bytes == 4;
    let resident_warps = if is_short { 2 * RESIDENT_WARPS } else { warps };
    let warms = is_roomy && has_few_loads(work, width, steps);
    // Beside a short row, its shares are much to write and read back. A lone stack needs no sum.
    let fills_warps = work.sequences / work.summed_rows >= width * WARP_SIZE;
    let stacks = work.summed_rows > 1
        && work.steps <= LONGEST_STACKED
        && (fills_warps || work.summed_rows <= STACK);
    Tiling {
        resident_warps,
        warms,
        ..plain(Engine::Solo, width, steps, if stacks { STACK } else { 1 })
    }
}

fn serial(work: &Workload, processors: usize, room: usize) -> Tiling {
    let registers = operand_registers(RESIDENT_WARPS);
    let width = work.narrowed(work.width_for(4 * processors), registers, true);
    let steps = work.steps_within(FULL_SLICE, width);
    let is_tight = work.is_costly || steps * work.step_registers(width) >= FULL_SLICE;
    // Only where memory, and not the chain of steps, sets the pace.
    let warms = room < RESIDENT_WARPS && (work.carry_size > 1 || !is_tight) && work.data_bytes > 2;
    let resident_warps =
        if is_tight { resident_in_fours(work, width, processors) } else { RESIDENT_WARPS };
    Tiling { warms, resident_warps, ..plain(Engine::Serial, width, steps, 4) }
}

/// As many chunks as are resident at once, if a cell that never forgets then loses little.
fn overlapped(work: &Workload, processors: usize, room: usize) -> Option<Tiling> {
    // Half the warps can walk twice the chunks. Their lead-ins are more to read, so memory must be idle.
    let is_light = work.data_bytes == 2 && work.channel_bytes() <= LIGHT_STEP_BYTES;
    let warps = if is_light { 2 } else { 4 };
    let chunks = (ROOMY_WARPS / warps * processors / work.warps_across(1)).clamp(1, MOST_CHUNKS);
    let chunk_steps = work.steps.div_ceil(chunks).next_multiple_of(CHUNK_STEPS);
    if work.pass == Pass::Backward || LEAST_GAIN * (lead_in(chunk_steps) + chunk_steps) > work.steps
    {
        return None;
    }
    let alone = serial(work, processors, room / work.steps.div_ceil(chunk_steps));
    let walk = in_pairs(work, alone).unwrap_or(alone);
    Some(Tiling { engine: Engine::Overlapped { chunk_steps, warps }, ..walk })
        .filter(|tiling| tiling.fits(work))
}

/// Where chunks fill the GPU, many loads of two bytes each would queue for the load-store unit.
fn in_pairs(work: &Workload, walk: Tiling) -> Option<Tiling> {
    let has_many_halves = work.channel_loads.iter().filter(|&&bytes| bytes == 2).count() > 2;
    let registers = walk.steps * work.step_registers(2) + 2 * work.held_registers;
    (has_many_halves && work.widest_access > 1 && registers <= operand_registers(ROOMY_WARPS))
        .then_some(Tiling { width: 2, resident_warps: ROOMY_WARPS, warms: true, ..walk })
}

/// For blocks of four warps. Where three to a multiprocessor are enough, they get more registers.
fn resident_in_fours(work: &Workload, width: usize, processors: usize) -> usize {
    if work.warps_across(width) <= 3 * processors { ROOMY_WARPS } else { RESIDENT_WARPS }
}

fn parallel(work: &Workload, width: usize, processors: usize, room: usize) -> Tiling {
    let is_backward = work.pass == Pass::Backward;
    // With much to hand on, or to do between turns, a block has all the warps and takes the fewest.
    let share = if is_backward || work.carry_size > 1 { RESIDENT_WARPS } else { room };
    let max_warps = if room < 4 { 8 } else { power_of_two_within(share.min(RESIDENT_WARPS)) };
    let is_alone = max_warps == RESIDENT_WARPS;
    let mut steps = work.steps_within(if is_backward { FULL_SLICE } else { HALF_SLICE }, width);
    if is_backward || work.is_costly || !is_alone && work.data_bytes > 2 {
        steps = steps.min(64 / (width * work.state_bytes));
    }
    if work.is_masked_forward() && !is_alone {
        steps = steps.min(8);
    }
    // Folding makes more blocks, for multiprocessors that would be idle.
    let folds =
        power_of_two_within((room / RESIDENT_WARPS).min(work.steps / (max_warps * steps)).min(4));
    let is_one_wave = room >= RESIDENT_WARPS;
    let is_cheap_forward = is_one_wave && !is_backward && !work.is_costly;
    if is_cheap_forward && folds == 1 && work.data_bytes == 4 && work.channel_bytes() == 8 {
        steps = work.steps_within(FULL_SLICE, width);
    }
    // Twice the folds leave as many blocks, whose threads move whole words.
    let pairs = is_cheap_forward
        && work.data_bytes * width == 2
        && work.widest_access > 1
        && work.steps > max_warps * steps * folds
        && folds < 4;
    let (width, folds) = if pairs { (2, 2 * folds) } else { (width, folds) };
    // Warming hides latency. Where memory is already busy, or rows straddle sectors, it only costs.
    let is_aligned = (work.channels * work.data_bytes).is_multiple_of(SECTOR_BYTES);
    let has_time = if is_backward {
        (work.data_bytes == 2 || work.carry_size > 1) && has_few_loads(work, width, steps)
    } else {
        is_alone || steps * work.step_registers(width) < HALF_SLICE
    };
    let warms = is_one_wave || is_aligned && has_time;
    let is_tight = max_warps == 4 && work.kept_loads.is_some();
    let resident_warps =
        if is_tight { resident_in_fours(work, width, processors) } else { RESIDENT_WARPS };
    Tiling { folds, warms, resident_warps, ..plain(Engine::Parallel, width, steps, max_warps) }
}

/// The shortest tile that the scratch has room for, if there is one.
fn split(work: &Workload) -> Option<Tiling> {
    let pairs = work.data_bytes == 2 && work.state_bytes == 4;
    let registers = operand_registers(RESIDENT_WARPS);
    let width = work.narrowed(if pairs { work.widest_access.min(2) } else { 1 }, registers, true);
    // Such a slice is little but loads, so it can fill the registers, and needs no warming.
    let only_loads =
        work.pass == Pass::Backward && !work.recomputes && !work.is_costly && !work.has_tables;
    let steps = work
        .steps_within(if only_loads { registers } else { FULL_SLICE }, width)
        .min(if work.is_costly { 32 / width } else { 32 });
    let tile = |max_warps, folds| Tiling {
        folds,
        warms: !only_loads,
        ..plain(Engine::Split, width, steps, max_warps)
    };
    // Blocks sit idle while they look back, so a third is worth having if slices are light.
    let is_light = work.data_bytes == 4 && work.step_registers(1) == 1 && work.state_bytes == 4;
    let shortest = if is_light { Tiling { resident_warps: 24, ..tile(8, 1) } } else { tile(8, 1) };
    [shortest, tile(16, 1), tile(16, 2), tile(16, 4), tile(8, 4)]
        .into_iter()
        .map(|tiling| allowed(work, tiling))
        .find(|tiling| tiling.fits(work))
}

/// Where a step is less than a sector, each lane of a warp would touch a cache line of its own.
fn folds_for_narrow_rows(work: &Workload) -> usize {
    if work.map_size.is_none() || work.step_stride >= 8 {
        return 1;
    }
    // Folding stops where a block's warps would run out of steps.
    (WARP_SIZE / work.step_stride.next_power_of_two()).min(power_of_two_within(work.steps / 32))
}

fn narrow(work: &Workload, folds: usize, room: usize, splits: bool) -> Tiling {
    // Longer slices would spread a warp's stores over more cache lines.
    let steps = if work.pass == Pass::Forward { 8 } else { 4 };
    let split = allowed(work, Tiling { folds, ..plain(Engine::Split, 1, steps, 8) });
    if splits && split.split_tiles(work) > 4 && split.fits(work) {
        return split;
    }
    Tiling {
        folds,
        ..plain(Engine::Parallel, 1, steps, if room < RESIDENT_WARPS { 8 } else { 16 })
    }
}

#[cfg(feature = "tuning")]
fn forced_tiling(work: &Workload) -> Option<Tiling> {
    let [engine, width, steps, max_warps, resident_warps, folds, warms] = crate::forced_plan()?;
    // Any other number is the length of an overlapped chunk.
    let engines = [Engine::Solo, Engine::Serial, Engine::Parallel, Engine::Split];
    let overlapped = Engine::Overlapped { chunk_steps: engine, warps: max_warps };
    let engine = engines.get(engine).copied().unwrap_or(overlapped);
    let warms = warms != 0;
    let tiling = Tiling { engine, width, steps, max_warps, resident_warps, folds, warms };
    assert!(tiling.fits(work), "the scratch is too small for {tiling:?}");
    Some(tiling)
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;
    use crate::device::H100;

    /// An affine forward pass with two float32 inputs, with as much scratch as Python gives it.
    fn scan(sequences: usize, steps: usize) -> Workload {
        Workload {
            pass: Pass::Forward,
            map_size: Some(3),
            carry_size: 1,
            slice_steps: 1..=usize::MAX,
            recomputes: false,
            is_costly: false,
            has_tables: false,
            sequences,
            steps,
            step_stride: sequences,
            data_bytes: 4,
            state_bytes: 4,
            widest_access: 1 << sequences.trailing_zeros(),
            channel_loads: vec![4, 4],
            step_loads: vec![],
            kept_loads: None,
            must_keep: false,
            held_registers: 2,
            channels: sequences,
            param_gradients: 0,
            summed_rows: 1,
            scratch_values: steps / 124 * 6 * sequences,
        }
    }

    #[test]
    fn fewer_columns_get_more_parallelism_in_time() {
        let engine = |sequences, steps| choose_tiling(&scan(sequences, steps), H100).engine;
        assert_eq!(engine(1 << 20, 100), Engine::Solo);
        assert_eq!(engine(8192, 65536), Engine::Parallel);
        assert_eq!(engine(512, 65536), Engine::Split);
        assert_eq!(engine(512, 100), Engine::Parallel);
        assert_eq!(engine(512, 1), Engine::Solo);
    }

    #[test]
    fn a_smaller_gpu_is_filled_sooner() {
        let small = Device { multiprocessors: 8, ..H100 };
        assert_eq!(choose_tiling(&scan(512, 65536), small).engine, Engine::Parallel);
    }

    #[test]
    fn a_small_cache_is_not_warmed() {
        let small = Device { cache_bytes: 6 << 20, ..H100 };
        assert!(choose_tiling(&scan(512, 65536), H100).warms);
        assert!(!choose_tiling(&scan(512, 65536), small).warms);
    }

    #[test]
    fn steps_that_do_not_compose_overlap_where_rows_are_few_and_long() {
        let walked = |sequences, steps| Workload {
            map_size: None,
            step_stride: 1,
            ..scan(sequences, steps)
        };
        let engine = |work: Workload| choose_tiling(&work, H100).engine;
        let overlapped = |chunk_steps, warps| Engine::Overlapped { chunk_steps, warps };
        assert_eq!(engine(walked(512, 65536)), overlapped(2816, 4));
        assert_eq!(engine(walked(1, 3073)), overlapped(CHUNK_STEPS, 4));
        let light = Workload { data_bytes: 2, channel_loads: vec![2], ..walked(512, 65536) };
        assert_eq!(engine(light), overlapped(1536, 2));
        assert_eq!(engine(walked(512, 3000)), Engine::Serial);
        assert_eq!(engine(walked(4096, 65536)), Engine::Serial);
        assert_eq!(engine(Workload { pass: Pass::Backward, ..walked(512, 65536) }), Engine::Serial);
        assert_eq!(engine(Workload { scratch_values: 0, ..walked(512, 65536) }), Engine::Serial);
    }

    #[test]
    fn narrow_rows_are_folded_unless_they_lie_side_by_side() {
        let folds =
            |step_stride| choose_tiling(&Workload { step_stride, ..scan(4096, 4096) }, H100).folds;
        assert_eq!([1, 3, 8, 4096].map(folds), [32, 8, 1, 1]);
    }

    #[test]
    fn short_rows_are_stacked_unless_they_are_many_and_narrow() {
        let stacked = |rows, channels, steps| {
            let work = Workload { summed_rows: rows, ..scan(rows * channels, steps) };
            choose_tiling(&work, H100).stacked_rows(&work)
        };
        assert_eq!([stacked(4096, 512, 4), stacked(5, 3, 4)], [STACK, 5]);
        assert_eq!([stacked(4096, 512, 100), stacked(4096, 3, 4)], [1, 1]);
    }

    #[test]
    fn every_plan_fits_its_scratch_and_shared_memory() {
        let dtypes = [(2, 4), (4, 4), (2, 8), (4, 8), (8, 8), (8, 16), (16, 16)];
        let sizes = (0..20).map(|power| 33 << power);
        for ((data_bytes, state_bytes), sequences, scratch, map_size, step_stride) in
            iproduct!(dtypes, sizes, 0..200, 2..6, [1, 33])
        {
            let work = Workload {
                data_bytes,
                state_bytes,
                step_stride,
                map_size: Some(map_size),
                scratch_values: scratch * sequences,
                ..scan(sequences, 8192)
            };
            assert!(choose_tiling(&work, H100).fits(&work), "{work:?}");
        }
    }
}
