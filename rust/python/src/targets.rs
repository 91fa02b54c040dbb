//! The FFI targets of `docs/ffi.md`: their names, their attributes, and what runs them.

use jax_ext_core::{FrameOptions, conv, potential, scan, selective, v1};
use jax_ext_cpu::{self as cpu, Threads};
use jax_ext_cuda::{self as cuda, Device, Launch};
use xla_ffi::{Attributes, Error};

use crate::decode::Options;
use crate::handlers::{HostCall, Target, internal};
use crate::plans::DeviceCall;

/// Declares a target from its name, what checks a call, what runs it on a CPU and what plans it.
macro_rules! target {
    ($target:ident, $name:literal, $check:path, $run:path, $plan:path) => {
        pub struct $target;

        impl Target for $target {
            const NAME: &str = $name;

            fn run(call: HostCall<'_>, threads: &dyn Threads) -> Result<(), Error> {
                call.check($check).map(|call| $run(call, threads))
            }

            fn plan(call: DeviceCall<'_>, device: Device) -> Result<Vec<Launch>, Error> {
                $plan(&call.check($check)?, device).map_err(internal)
            }
        }
    };
}

target!(
    ScanForward,
    "jax_ext_scan_forward_v2",
    scan::Forward::new,
    cpu::scan_forward,
    cuda::plan_scan_forward
);
target!(
    ScanBackward,
    "jax_ext_scan_backward_v2",
    scan::Backward::new,
    cpu::scan_backward,
    cuda::plan_scan_backward
);
target!(
    ScanForwardV1,
    "jax_ext_scan_forward_v1",
    v1::forward,
    cpu::scan_forward,
    cuda::plan_scan_forward
);
target!(
    ScanBackwardV1,
    "jax_ext_scan_backward_v1",
    v1::backward,
    cpu::scan_backward,
    cuda::plan_scan_backward
);
target!(
    ConvForward,
    "jax_ext_conv_forward_v1",
    conv::Forward::new,
    cpu::conv_forward,
    cuda::plan_conv_forward
);
target!(
    ConvBackward,
    "jax_ext_conv_backward_v1",
    conv::Backward::new,
    cpu::conv_backward,
    cuda::plan_conv_backward
);
target!(
    PotentialForward,
    "jax_ext_potential_forward_v1",
    potential::Forward::new,
    cpu::potential_forward,
    cuda::plan_potential_forward
);
target!(
    PotentialBackward,
    "jax_ext_potential_backward_v1",
    potential::Backward::new,
    cpu::potential_backward,
    cuda::plan_potential_backward
);
target!(
    SelectiveForward,
    "jax_ext_selective_forward_v1",
    selective::Forward::new,
    cpu::selective_forward,
    cuda::plan_selective_forward
);
target!(
    SelectiveBackward,
    "jax_ext_selective_backward_v1",
    selective::Backward::new,
    cpu::selective_backward,
    cuda::plan_selective_backward
);

impl<'a> Options<'a> for FrameOptions<'a> {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error> {
        Ok(Self {
            state_dtype: attributes.text("state_dtype")?,
            time_axis: attributes.index("time_axis")?,
            reverse: attributes.bool("reverse")?,
        })
    }
}

impl<'a> Options<'a> for scan::Options<'a> {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error> {
        Ok(Self {
            program: attributes.text("program")?,
            inputs: attributes.text("inputs")?,
            outputs: attributes.text("outputs")?,
            interval: attributes.index("interval")?,
            frame: Options::take(attributes)?,
        })
    }
}

impl<'a> Options<'a> for v1::Options<'a> {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error> {
        Ok(Self { cell: attributes.text("cell")?, frame: Options::take(attributes)? })
    }
}

impl<'a> Options<'a> for conv::Options<'a> {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error> {
        Ok(Self {
            activation: attributes.text("activation")?,
            newest_first: attributes.bool("newest_first")?,
            frame: Options::take(attributes)?,
        })
    }
}

impl<'a> Options<'a> for potential::Options<'a> {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error> {
        Ok(Self { state_dtype: attributes.text("state_dtype")? })
    }
}

impl<'a> Options<'a> for selective::Options<'a> {
    fn take(attributes: &mut Attributes<'a>) -> Result<Self, Error> {
        Ok(Self { softplus: attributes.bool("softplus")?, frame: Options::take(attributes)? })
    }
}
