//! Turns a built-in recurrence's call into launches. Nothing here touches the GPU.

mod arguments;
mod coverage;
mod variant;

use jax_ext_core::Array;
use jax_ext_core::v1::{Backward, Forward, Sweep};

use crate::layout::Layout;
use crate::scan::{Plan, choose_tiling};
use crate::{Address, Device, Error, Launch, Pass};
use arguments::{blocks_of, layout_of};
pub use coverage::covering_programs;
use variant::Variant;

/// The launches of a forward pass, in order.
pub fn plan_cell_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let own = vec![Some(call.output.clone()), call.states.clone(), call.final_carry.clone()];
    let layout = layout_of(&call.sweep, Pass::Forward, own, None);
    plan(&call.sweep, Pass::Forward, layout, call.states.as_ref(), &[], &call.scratch, device)
        .launches()
}

/// The launches of a backward pass, in order.
pub fn plan_cell_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let mut own =
        vec![Some(call.states.clone()), Some(call.d_output.clone()), call.d_final_carry.clone()];
    own.extend(blocks_of(&call.sweep, &call.d_inputs));
    own.push(call.d_initial_carry.clone());
    let layout = layout_of(&call.sweep, Pass::Backward, own, call.d_params.iter().flatten().next());
    plan(
        &call.sweep,
        Pass::Backward,
        layout,
        Some(&call.states),
        &call.d_params,
        &call.scratch,
        device,
    )
    .launches()
}

fn plan<'a>(
    sweep: &'a Sweep<Address>,
    pass: Pass,
    layout: Layout<'a>,
    states: Option<&Array<Address>>,
    d_params: &[Option<Array<Address>>],
    scratch: &Array<Address>,
    device: Device,
) -> Plan<'a> {
    let channel_stride = |array: &Array<Address>| array.stride(sweep.frame.channel_axis());
    let variant = Variant {
        cell: sweep.cell,
        pass,
        data: sweep.frame.data_dtype,
        state: sweep.frame.state_dtype,
        saved: states.map(|states| states.dtype),
        mask: sweep.mask.as_ref().map(|mask| mask.dtype),
        mask_per_channel: sweep.mask.as_ref().is_some_and(|mask| channel_stride(mask) != 0),
        has_flags: sweep.flags.is_some(),
        batch_axes: layout.batch_axes(),
    };

    let mut d_params = d_params.to_vec();
    d_params.resize(variant.share_pointers(), None);
    let frame = &sweep.frame;
    let work =
        variant.workload(frame.rows() * frame.channels(), frame.steps(), layout.widest_access());
    let work = work.of_call(frame, &d_params, scratch);
    let tiling = choose_tiling(&work, device);
    Plan {
        frame,
        layout,
        work,
        tiling,
        device,
        program: variant.program(tiling),
        kernel: variant.kernel(),
        argument_bytes: variant.argument_bytes(),
        d_params,
        scratch: scratch.memory,
    }
}
