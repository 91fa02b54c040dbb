//! From a cell program's call to its launches.

use jax_ext_core::scan::{Backward, Forward, Scan};
use jax_ext_core::{Array, Packed, Slot};

use super::choice::choose_tiling;
use super::plan::Plan;
use super::variant::{Groups, Variant};
use crate::layout::{Directed, Layout};
use crate::{Address, Device, Error, Launch};

type Optional = Option<Array<Address>>;

/// The launches of a forward pass, in order.
pub fn plan_scan_forward(
    call: &Forward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    plan(&call.scan, &call.saved, [&[], &call.final_carries], &[], device).launches()
}

/// The launches of a backward pass, in order.
pub fn plan_scan_backward(
    call: &Backward<Address, Address>,
    device: Device,
) -> Result<Vec<Launch>, Error> {
    let carries = [&call.d_final_carries[..], &call.d_initial_carries];
    plan(&call.scan, &call.saved, carries, &call.d_params, device).launches()
}

fn plan<'a>(
    scan: &'a Scan<Address, Address>,
    saved: &[Array<Address>],
    [d_final_carries, ends]: [&[Optional]; 2],
    d_params: &[Optional],
    device: Device,
) -> Plan<'a> {
    let frame = &scan.frame;
    let streams = |arrays: &[Packed<Address>]| -> (Vec<Slot>, Vec<Directed>) {
        let slots =
            arrays.iter().flat_map(|x| x.slots(frame.channels()).map(move |slot| (slot, &x.array)));
        let shifted = |slot: Slot, array: &Array<Address>| Array {
            memory: array.memory.plus(slot.offset),
            ..array.clone()
        };
        slots.map(|(slot, array)| (slot, (Some(shifted(slot, array)), frame.reverse))).unzip()
    };
    let optional =
        |arrays: &[Optional]| arrays.iter().map(|array| (array.clone(), false)).collect();
    let given = |arrays: &[Array<Address>]| {
        arrays.iter().map(|array| (Some(array.clone()), false)).collect()
    };
    let ((input_slots, inputs), (output_slots, outputs)) =
        (streams(&scan.inputs), streams(&scan.outputs));
    let groups: Groups<Vec<Directed>> = Groups {
        inputs,
        outputs,
        params: given(&scan.params),
        initial_carries: given(&scan.initial_carries),
        saved: given(saved),
        d_final_carries: optional(d_final_carries),
        ends: optional(ends),
    };
    let arrays = groups.listed().into_iter().flat_map(|(_, arrays)| arrays).collect();
    let layout = Layout::new(frame, arrays, d_params.iter().flatten().next());

    let variant = Variant {
        cell: &scan.cell,
        inputs: input_slots,
        outputs: output_slots,
        interval: (!saved.is_empty()).then_some(scan.interval),
        batch_axes: layout.batch_axes(),
    };
    let mut d_params = d_params.to_vec();
    d_params.resize(variant.share_pointers(), None);
    let work =
        variant.workload(frame.rows() * frame.channels(), frame.steps(), layout.widest_access());
    let work = work.of_call(frame, &d_params, &scan.scratch);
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
        scratch: scan.scratch.memory,
    }
}
