//! Plans `kernels/selective/`. Scratch holds the chunks' maps, then the gradients' shares.

pub mod chunks;
mod kernel;

use jax_ext_core::Array;
use jax_ext_core::selective::{Backward, Forward};

use crate::arguments::Record;
use crate::fill::after_clearing;
use crate::sum_rows::{Sum, sum_rows};
use crate::{Address, Device, Error, Launch, Pass};
use chunks::Chunks;
use kernel::{Arrays, Kernels};

/// The launches of a forward pass, in order.
pub fn plan_selective_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let Forward { scan, output, final_carry, saved, tables, scratch, .. } = call;
    let own = [("output", output), ("final_carry", final_carry), ("saved", saved)];
    let arrays =
        Arrays::of(scan, tables.as_ref(), &own.map(|(name, array)| (name, array.as_ref())));
    let chunks = Chunks::of(scan, Pass::Forward, scratch.size(), device);
    let kernels = Kernels::new(scan, Pass::Forward, chunks, &arrays, None);
    after_clearing(tables.as_ref(), kernels.launches(kernels.arguments(&arrays, scratch.memory))?)
}

/// The launches of a backward pass, in order.
pub fn plan_selective_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let (scan, frame) = (&call.scan, &call.scan.frame);
    let of_params = [("d_a", &call.d_a), ("d_d", &call.d_d), ("d_delta_bias", &call.d_delta_bias)];
    let of_steps = [("d_b", &call.d_b), ("d_c", &call.d_c)];
    let mut arrays = Arrays::of(
        scan,
        call.tables.as_ref(),
        &[
            ("saved", Some(&call.saved)),
            ("d_output", call.d_output.as_ref()),
            ("d_final_carry", call.d_final_carry.as_ref()),
            ("d_x", call.d_x.as_ref()),
            ("d_delta", call.d_delta.as_ref()),
            ("d_z", call.d_z.as_ref()),
            ("d_initial_carry", call.d_initial_carry.as_ref()),
        ],
    );
    arrays.summed.extend(of_params.iter().chain(&of_steps).flat_map(|(_, array)| *array));
    let d_param = of_params.iter().find_map(|(_, array)| array.as_ref());
    let is_summed = |&axis: &usize| d_param.is_some_and(|d_param| d_param.shape[axis] == 1);
    let summed_rows = frame.batch_axes().filter(is_summed).map(|axis| frame.shape[axis]).product();
    let chunks =
        Chunks::of(scan, Pass::Backward, call.scratch.size() - scan.least_scratch(), device);
    let kernels = Kernels::new(scan, Pass::Backward, chunks, &arrays, d_param);

    let mut arguments =
        kernels.arguments(&arrays, call.scratch.memory).number("summed_rows", summed_rows);
    let mut room = call.scratch.memory.plus(chunks.map_values(scan) * frame.state_dtype.size());
    let mut sums = Vec::new();
    let families = [
        (&of_params[..], summed_rows * chunks.count, false),
        (&of_steps[..], scan.channel_blocks(), frame.reverse),
    ];
    for (gradients, count, flipped) in families {
        // Each share is laid out as its gradient is. A lone one is written in place.
        let mut own_sums = Vec::new();
        for &(name, gradient) in gradients {
            let mut first = gradient.clone();
            if let Some(Array { memory, .. }) = &mut first
                && let Some(whole) = gradient.as_ref().filter(|x| count != 1 && x.size() != 0)
            {
                own_sums.push(Sum { shares: room, sums: whole.memory, channels: whole.size() });
                (*memory, room) = (room, room.plus(count * whole.bytes()));
            }
            let shares = Record::new("Shares")
                .record("first", kernels.layout.operand(first.as_ref(), flipped))
                .number("size", gradient.as_ref().map_or(0, Array::size));
            arguments = arguments.record(name, shares);
        }
        sums.extend(sum_rows(frame.state_dtype, 1, count, &own_sums));
    }
    let launches = kernels.launches(arguments)?.into_iter().map(Ok).chain(sums);
    after_clearing(call.tables.as_ref(), launches.collect::<Result<_, _>>()?)
}
