//! Keeps each call site's launches, so that only its first call is checked and planned.

use std::hash::{Hash, Hasher};
use std::num::NonZero;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use jax_ext_cuda::{Address, Device, Launch};
use lru::LruCache;
use xla_ffi::{Call, Error};

use crate::decode::Decoded;

/// A model has a few dozen distinct calls.
const KEPT_PLANS: NonZero<usize> = NonZero::new(1024).unwrap();

pub type DeviceCall<'a> = Decoded<'a, Address, Address>;
type Planner = fn(DeviceCall<'_>, Device) -> Result<Vec<Launch>, Error>;

/// All that a plan depends on. It keeps every byte, so two calls cannot collide.
#[derive(Default, PartialEq, Eq, Hash)]
struct Signature(Vec<u8>);

impl Hasher for Signature {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("it only collects")
    }
}

/// Where the call's buffers lie: its operands, then its results.
pub fn places(call: &Call<'_>) -> Vec<usize> {
    call.operands.iter().chain(&call.results).map(|buffer| buffer.address()).collect()
}

pub fn planned(
    target: &str,
    planner: Planner,
    call: Call<'_>,
    device: Device,
) -> Result<Arc<[Launch]>, Error> {
    static PLANS: LazyLock<Mutex<LruCache<Signature, Arc<[Launch]>>>> =
        LazyLock::new(|| LruCache::new(KEPT_PLANS).into());
    let plans = || PLANS.lock().unwrap_or_else(PoisonError::into_inner);
    let address = |index, buffer: &xla_ffi::Buffer<'_>| Address::of_buffer(index, buffer.address());

    let mut signature = Signature::default();
    (target, device, &call.attributes, call.operands.len()).hash(&mut signature);
    for (index, buffer) in call.operands.iter().chain(&call.results).enumerate() {
        (buffer.element_type(), buffer.shape(), address(index, buffer)).hash(&mut signature);
    }
    #[cfg(feature = "tuning")]
    std::env::var_os("JAX_EXT_TILING").hash(&mut signature);
    if let Some(launches) = plans().get(&signature) {
        return Ok(launches.clone());
    }
    let memory = |index, buffer| address(index, &buffer);
    let launches: Arc<[Launch]> = planner(Decoded::new(call, memory, memory)?, device)?.into();
    plans().put(signature, launches.clone());
    Ok(launches)
}
