//! A cell, across a tile. Nothing else is compiled for each cell and instruction set.
//!
//! A group's results go to local arrays first, so that its loop vectorises without alias checks.

use std::array::from_fn;
use std::ops::Range;

use super::route::{Groups, Place, Route};
use super::{Advanced, Cell, Step};
use crate::memory::Lanes;
use crate::simd::Isa;
use crate::state::State;

/// What a cell sees of a tile.
#[derive(Clone, Copy)]
pub struct Tile<'a, S, const I: usize, const P: usize> {
    pub inputs: [&'a [S]; I],
    pub params: &'a [Lanes<S>; P],
    pub mask: &'a [S],
    pub is_fresh: bool,
}

/// Forward steps.
pub struct Advance<'a, S, const I: usize, const P: usize> {
    pub tile: Tile<'a, S, I, P>,
    /// The previous state, which the new one replaces.
    pub state: &'a mut [S],
    pub output: &'a mut [S],
    pub states: Option<&'a mut [S]>,
}

/// Backward steps.
pub struct PullBack<'a, S, const I: usize, const P: usize> {
    pub tile: Tile<'a, S, I, P>,
    pub previous: &'a [S],
    pub state: &'a [S],
    pub d_output: &'a [S],
    /// The state's cotangent, which the previous state's replaces.
    pub d_state: &'a mut [S],
    pub d_inputs: [&'a mut [S]; I],
    /// Sums over steps.
    pub d_params: &'a mut [Lanes<S>; P],
}

/// A cell, compiled. Cells with the same numbers of inputs and parameters share the code around it.
#[derive(Clone, Copy)]
pub struct Kernels<S, const I: usize, const P: usize> {
    pub advance: fn(&Route, Range<usize>, &mut Advance<'_, S, I, P>),
    pub pull_back: fn(&Route, Range<usize>, &mut PullBack<'_, S, I, P>),
}

impl<S: State, const I: usize, const P: usize> Kernels<S, I, P> {
    pub fn of<C: Cell<S, I, P>>() -> Self {
        Self {
            advance: |route, steps, work| route.cross::<S, C>(steps, work),
            pull_back: |route, steps, work| route.cross::<S, C>(steps, work),
        }
    }
}

impl<S: State, C: Cell<S, I, P>, const I: usize, const P: usize> Groups<S, C>
    for Advance<'_, S, I, P>
{
    #[inline(always)]
    fn run_group<const N: usize>(&mut self, place: Place, isa: Isa) {
        let step = self.tile.group::<C, N>(place, isa);
        let (mut state, mut output) = (*group::<S, N>(self.state, place.in_strip), [S::zero(); N]);
        for lane in 0..N {
            let next = C::advance(step(lane), state[lane]);
            (state[lane], output[lane]) = (next.state, next.output);
        }
        store(self.state, place.in_strip, state);
        store(self.output, place.in_tile, output);
        if let Some(states) = &mut self.states {
            store(states, place.in_tile, state);
        }
    }
}

impl<S: State, C: Cell<S, I, P>, const I: usize, const P: usize> Groups<S, C>
    for PullBack<'_, S, I, P>
{
    #[inline(always)]
    fn run_group<const N: usize>(&mut self, place: Place, isa: Isa) {
        let step = self.tile.group::<C, N>(place, isa);
        let previous = group::<S, N>(self.previous, place.in_tile);
        let state = group::<S, N>(self.state, place.in_tile);
        let d_output = group::<S, N>(self.d_output, place.in_tile);
        let mut d_state = *group::<S, N>(self.d_state, place.in_strip);
        let mut d_inputs = [[S::zero(); N]; I];
        let mut d_params: [[S; N]; P] =
            from_fn(|param| *group(&self.d_params[param].0, place.in_strip));
        for lane in 0..N {
            let cotangents = Advanced { state: d_state[lane], output: d_output[lane] };
            let d = C::pull_back(step(lane), previous[lane], state[lane], cotangents);
            d_state[lane] = d.previous;
            for (values, d_input) in d_inputs.iter_mut().zip(d.inputs) {
                values[lane] = d_input;
            }
            for (sums, d_param) in d_params.iter_mut().zip(d.params) {
                sums[lane] = sums[lane] + d_param;
            }
        }
        store(self.d_state, place.in_strip, d_state);
        for (result, &values) in self.d_inputs.iter_mut().zip(&d_inputs) {
            store(result, place.in_tile, values);
        }
        for (result, &sums) in self.d_params.iter_mut().zip(&d_params) {
            store(&mut result.0, place.in_strip, sums);
        }
    }
}

impl<'a, S: State, const I: usize, const P: usize> Tile<'a, S, I, P> {
    /// What the cell sees of each of `N` lanes.
    #[inline(always)]
    fn group<C: Cell<S, I, P>, const N: usize>(
        self,
        place: Place,
        isa: Isa,
    ) -> impl Fn(usize) -> Step<S, I, P> + 'a {
        let stored: [&[S; N]; I] = from_fn(|input| group(self.inputs[input], place.in_tile));
        let mut inputs = [[S::zero(); N]; I];
        for lane in 0..N {
            let activated = C::activate(from_fn(|input| stored[input][lane]), isa);
            for (values, value) in inputs.iter_mut().zip(activated) {
                values[lane] = value;
            }
        }
        let params: [&[S; N]; P] = from_fn(|param| group(&self.params[param].0, place.in_strip));
        let mask: &[S; N] = group(self.mask, place.in_tile);
        #[inline(always)]
        move |lane| Step {
            inputs: from_fn(|input| inputs[input][lane]),
            params: from_fn(|param| params[param][lane]),
            mask: mask[lane],
            is_fresh: self.is_fresh,
            isa,
        }
    }
}

#[inline(always)]
fn group<S, const N: usize>(values: &[S], first: usize) -> &[S; N] {
    values[first..].first_chunk().expect("a group lies in its tile")
}

#[inline(always)]
fn store<S, const N: usize>(values: &mut [S], first: usize, group: [S; N]) {
    *values[first..].first_chunk_mut().expect("a group lies in its tile") = group;
}
