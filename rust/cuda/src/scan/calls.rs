//! From a cell program's call to its launches. Scratch holds the board, then the gradients' shares.

use jax_ext_core::scan::{Backward, ByChannel, Forward, Scan};
use jax_ext_core::{Array, Packed};

use super::choice::choose_tiling;
use super::streams::{Group, Streams};
use super::tiling::{Engine, lead_in};
use super::variant::Variant;
use crate::arguments::Record;
use crate::fill::{after_clearing, fill};
use crate::layout::Layout;
use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch};

/// The launches of a forward pass, in order.
pub fn plan_scan_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let streams = streams_of(&call.scan, &call.saved, &Vec::new(), &call.final_carries);
    plan(&call.scan, &streams, &Vec::new(), device)
}

/// The launches of a backward pass, in order.
pub fn plan_scan_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let streams =
        streams_of(&call.scan, &call.saved, &call.d_final_carries, &call.d_initial_carries);
    plan(&call.scan, &streams, &call.d_params, device)
}

fn streams_of(
    scan: &Scan<Address, Address>,
    saved: &[Array<Address>],
    d_final_carries: &ByChannel<Address>,
    ends: &ByChannel<Address>,
) -> Streams {
    let program = &scan.cell.program;
    let carried: Vec<_> = scan.cell.carried().iter().map(|&x| program.graph.ty(x)).collect();
    let none = Vec::new();
    let [starts, d_ends, written] =
        scan.tables.as_ref().map_or([&none; 3], |x| [&x.starts, &x.d_ends, &x.written]);
    let entries: Vec<_> = scan.tables.iter().map(|x| Packed::plain(x.entries.clone())).collect();
    Streams {
        inputs: Group::of_steps(&scan.frame, &scan.inputs),
        outputs: Group::of_steps(&scan.frame, &scan.outputs),
        params: Group::by_channel(&scan.params, &program.params),
        initial_carries: Group::by_channel(&scan.initial_carries, &program.states),
        saved: Group::by_channel(&saved.iter().cloned().map(Some).collect(), &program.states),
        final_adjoints: Group::by_channel(d_final_carries, &carried),
        ends: Group::by_channel(ends, &carried),
        entries: Group::of_steps(&scan.frame, &entries),
        starts: Group::by_channel(starts, &program.states),
        end_adjoints: Group::by_channel(d_ends, &carried),
        written: Group::by_channel(written, &carried),
    }
}

fn plan(
    scan: &Scan<Address, Address>,
    streams: &Streams,
    d_params: &ByChannel<Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (frame, channels) = (&scan.frame, scan.frame.channels());
    if channels == 0 {
        return Ok(Vec::new());
    }
    let d_param = d_params.iter().flatten().next();
    let layout = Layout::new(frame, streams.all().flat_map(|stream| &stream.array), d_param);
    let variant = Variant {
        cell: &scan.cell,
        streams,
        interval: (!streams.saved.0.is_empty()).then_some(scan.interval),
        share_pitch: d_param.map_or(1, |d_param| d_param.dtype.parts()),
    };
    let work = variant.workload(scan, d_params, layout.widest_access);
    let tiling = choose_tiling(&work, device);

    // Each stack's tiles have a share in a parameter gradient. A lone share is written in place.
    let (stacks, tiles) =
        (tiling.columns(&work) * tiling.width / channels, tiling.split_tiles(&work));
    let groups = d_param.map_or(0, |d_param| d_param.size() / channels);
    let board = tiling.board_values(&work) * work.state_bytes;
    let mut room = scan.scratch.memory.plus(board);
    let (mut shares, mut sums) = (Vec::new(), Vec::new());
    for d_param in d_params {
        let Some(Array { memory, dtype, .. }) = *d_param else {
            shares.push(None);
            continue;
        };
        let mut first = memory;
        if groups != 0 && groups != stacks * tiles {
            (first, room) = (room, room.plus(stacks * tiles * channels * dtype.size()));
            sums.push(Sum { shares: first, sums: memory, channels: channels * dtype.parts() });
        }
        shares.extend((0..dtype.parts()).map(|part| Some(first.plus(part * work.state_bytes))));
    }

    let extents = Record::new("Extents")
        .number("steps", frame.steps())
        .number("columns", tiling.columns(&work))
        .number("columns_per_row", channels / tiling.width)
        .number("tiles", tiles)
        .number("entry_count", scan.tables.as_ref().map_or(0, |tables| tables.count))
        .number("lead", tiling.lead_steps(&work, device))
        .pointer("void", "board", scan.scratch.memory)
        .numbers("batch", layout.batch());
    let operands = streams.all().map(|x| layout.operand(x.array.as_ref(), x.flipped)).collect();
    let mut arguments =
        Record::new("Arguments").record("extents", extents).records("operands", operands);
    if !shares.is_empty() {
        arguments = arguments.pointers("State", "shares", shares);
    }
    let (blocks, program) = (tiling.column_blocks(&work), variant.program(&work, tiling));
    let all_warps = tiling.warps(&work);
    let launch = |blocks, warps, arguments| {
        let block = [tiling.threads_across(), warps, 1];
        Launch::new(program.clone(), &variant.kernel(), [blocks, 1], block, arguments)
    };
    let walks = match tiling.engine {
        _ if stacks == 0 => Vec::new(),
        Engine::Overlapped { chunk_steps: steps, warps } => {
            let chunks =
                Record::new("Chunks").number("steps", steps).number("lead_in", lead_in(steps));
            let given = |repairs| {
                arguments.clone().record("chunks", chunks.clone().number("repairs", repairs))
            };
            vec![launch(blocks * tiles, warps, given(0)), launch(blocks, all_warps, given(1))]
        }
        _ => vec![launch(blocks * tiles, all_warps, arguments)],
    };

    // All ones mark a word of the board as not yet posted.
    let clear = (tiling.engine == Engine::Split).then(|| fill(scan.scratch.memory, board, u8::MAX));
    let rows = stacks * tiles / groups.max(1);
    let launches =
        clear.into_iter().chain(walks).chain(sum_rows(frame.state_dtype, groups, rows, &sums));
    after_clearing(scan.tables.as_ref(), launches.collect::<Result<_, _>>()?)
}
