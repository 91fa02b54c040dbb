//! The forward and backward calls of the Gaussian-mixture potential. `docs/ffi.md` has their format.
//!
//! All arrays have one rank, and components lie on the last axis. On each other axis the parameters
//! either follow x, which makes it a *mixture* axis, or have size 1, which makes it a *position* axis.

use crate::array::Expected;
use crate::{Array, DType, InvalidCall, Named, invalid};

/// The most components in a mixture.
pub const MAX_COMPONENTS: usize = 4096;

/// The scratch that every mixture needs.
pub fn prepared_values(components: usize) -> usize {
    4 * components + 12
}

/// The scratch for one share in a mixture's gradients.
pub fn share_values(components: usize) -> usize {
    3 * components
}

/// A call's static attributes.
#[derive(Clone, Copy, Debug)]
pub struct Options<'a> {
    /// The name of the dtype for arithmetic and parameters.
    pub state_dtype: &'a str,
}

/// Some of the axes of x, outermost first and merged where they can be. There is at least one.
#[derive(Clone, Debug)]
pub struct Axes(Vec<Axis>);

/// An axis, with its stride in elements.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Axis {
    pub size: usize,
    pub stride: usize,
}

impl Axes {
    fn of(shape: &[usize], is_included: impl Fn(usize) -> bool) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for axis in (0..shape.len()).filter(|&axis| shape[axis] != 1 && is_included(axis)) {
            let (size, stride) = (shape[axis], shape[axis + 1..].iter().product());
            match axes.last_mut() {
                Some(outer) if outer.stride == size * stride => {
                    *outer = Axis { size: outer.size * size, stride };
                }
                _ => axes.push(Axis { size, stride }),
            }
        }
        Self(if axes.is_empty() { vec![Axis { size: 1, stride: 0 }] } else { axes })
    }

    /// The axes, outermost first.
    pub fn each(&self) -> &[Axis] {
        &self.0
    }

    /// The axis along which indices count fastest.
    pub fn innermost(&self) -> Axis {
        self.0[self.0.len() - 1]
    }

    /// The number of indices.
    pub fn count(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }

    /// The offset in x of an index, in elements.
    pub fn offset(&self, mut index: usize) -> usize {
        let mut offset = 0;
        for axis in self.0.iter().rev() {
            offset += index % axis.size * axis.stride;
            index /= axis.size;
        }
        offset
    }
}

/// What the forward and the backward pass have in common. `R` is a handle on memory to read.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Mixtures<R> {
    pub x: Array<R>,
    pub weight: Array<R>,
    pub mu: Array<R>,
    /// One value for each component, or for each mixture.
    pub sigma: Array<R>,
    pub mixture_axes: Axes,
    pub position_axes: Axes,
}

/// A forward pass. `W` is a handle on memory to write.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Forward<R, W> {
    pub mixtures: Mixtures<R>,
    pub f: Array<W>,
    pub f_prime: Array<W>,
    /// Working memory of [`Mixtures::prepared_values`] for each mixture, or more.
    pub scratch: Array<W>,
}

/// A backward pass. `d_` marks a cotangent or a gradient.
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Backward<R, W> {
    pub mixtures: Mixtures<R>,
    pub d_f: Option<Array<R>>,
    pub d_f_prime: Option<Array<R>>,
    pub d_x: Option<Array<W>>,
    /// Of `weight`, `mu` and `sigma`. Each has the shape of `weight`.
    pub d_params: [Option<Array<W>>; 3],
    /// As in a forward pass, and with any of `d_params` three more values for each component.
    pub scratch: Array<W>,
}

impl<R> Mixtures<R> {
    /// The number of components in a mixture.
    pub fn components(&self) -> usize {
        self.weight.shape[self.weight.shape.len() - 1]
    }

    /// Whether a mixture's components all have one sigma.
    pub fn shares_sigma(&self) -> bool {
        self.sigma.shape.last() == Some(&1)
    }

    /// The scratch that a mixture needs, in values of the parameters' dtype.
    pub fn prepared_values(&self) -> usize {
        prepared_values(self.components())
    }

    fn new(options: Options<'_>, operands: &mut Named<'_, R>) -> Result<Self, InvalidCall> {
        let like = operands.peek("x")?;
        let (data, mut shape) = ([like.dtype], like.shape.clone());
        let state = [DType::for_arithmetic(options.state_dtype, DType::REAL_STATES, like.dtype)?];
        let last = shape.len().max(1) - 1;
        shape.truncate(last);
        let x = operands.required("x", &Expected::exactly(&data, [&shape[..], &[1]].concat()))?;

        let components = operands.peek("weight")?.shape.last().copied().unwrap_or(1);
        if !(1..=MAX_COMPONENTS).contains(&components) {
            let limit = MAX_COMPONENTS;
            return Err(invalid!(
                "operand `weight` must have 1 to {limit} components, got {components}"
            ));
        }
        shape.push(components);
        let any_axes = Expected { dtypes: &state, shape, broadcast_axes: (0..last).collect() };
        let weight = operands.required("weight", &any_axes)?;
        let like_weight = Expected::exactly(&state, weight.shape.clone());
        Ok(Self {
            mu: operands.required("mu", &like_weight)?,
            sigma: operands
                .required("sigma", &Expected { broadcast_axes: vec![last], ..like_weight })?,
            mixture_axes: Axes::of(&x.shape, |axis| weight.shape[axis] != 1),
            position_axes: Axes::of(&x.shape, |axis| weight.shape[axis] == 1),
            x,
            weight,
        })
    }

    fn take_scratch<W>(
        &self,
        results: &mut Named<'_, W>,
        values_per_mixture: usize,
    ) -> Result<Array<W>, InvalidCall> {
        results.scratch(self.weight.dtype, self.mixture_axes.count() * values_per_mixture)
    }
}

fn like<R>(array: &Array<R>) -> Expected<'_> {
    Expected::exactly(std::slice::from_ref(&array.dtype), array.shape.clone())
}

impl<R, W> Forward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let mixtures = Mixtures::new(options, &mut operands)?;
        let call = Self {
            f: results.required("f", &like(&mixtures.x))?,
            f_prime: results.required("f_prime", &like(&mixtures.x))?,
            scratch: mixtures.take_scratch(&mut results, mixtures.prepared_values())?,
            mixtures,
        };
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }
}

impl<R, W> Backward<R, W> {
    /// Checks a call.
    pub fn new(
        options: Options<'_>,
        mut operands: Named<'_, R>,
        mut results: Named<'_, W>,
    ) -> Result<Self, InvalidCall> {
        let mixtures = Mixtures::new(options, &mut operands)?;
        let mut d_param = |name| results.optional(name, &like(&mixtures.weight));
        let d_params = [d_param("d_weight")?, d_param("d_mu")?, d_param("d_sigma")?];
        let sums = if d_params.iter().any(Option::is_some) {
            share_values(mixtures.components())
        } else {
            0
        };
        let call = Self {
            d_f: operands.optional("d_f", &like(&mixtures.x))?,
            d_f_prime: operands.optional("d_f_prime", &like(&mixtures.x))?,
            d_x: results.optional("d_x", &like(&mixtures.x))?,
            d_params,
            scratch: mixtures.take_scratch(&mut results, mixtures.prepared_values() + sums)?,
            mixtures,
        };
        operands.finish()?;
        results.finish()?;
        Ok(call)
    }
}
