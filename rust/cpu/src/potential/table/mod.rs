//! Spares a long task most of its sums over the components.
//!
//! Within a short *piece* of the x axis, the potential and all its derivatives are nearly
//! polynomials. So the mixture is summed at a few *nodes* of each piece, and elements interpolate.
//! The parameters' gradients are the transpose: elements hand their cotangents to the nodes.

mod grid;
mod polynomial;
mod smoothness;

use jax_ext_core::potential::Mixtures;

use super::LANES;
use super::batch::{Batch, Lanes, Missed, batches, each_lane, missed_by};
use super::mixture::{Mixture, Moments};
use super::tasks::Task;
use crate::real::Real;
use crate::simd::{Isa, vectorised};
use grid::{Grid, Span};
use polynomial::{NODES, Polynomial};

/// Neighbouring pieces are fitted together, so that their nodes fill the lanes.
const GROUP: usize = LANES / NODES.len();
/// Fewer components are summed about as fast as a table is read.
const LEAST_COMPONENTS: usize = 16;
/// Fewer positions do not repay the pieces of even a broad mixture.
const LEAST_POSITIONS: usize = 8192;
/// Fitting a group takes about as long as summing this many elements over its components.
const GROUP_COST: usize = 8 * LANES;
/// Likewise for choosing those, over all of the mixture's.
const CHOICE_COST: usize = LANES / 2;
/// A task spends on fitting at most one part in so many of what direct sums would take.
const THRIFT: usize = 3;

pub fn may_pay(positions: usize, components: usize) -> bool {
    components >= LEAST_COMPONENTS && positions >= LEAST_POSITIONS
}

/// The two functions that a table holds.
#[derive(Clone, Copy)]
pub enum Functions {
    /// `f` and `f'`
    Values,
    /// `f'` and `f''`
    Slopes,
}

#[derive(Clone, Copy)]
enum Piece<S> {
    /// No element has fallen in its group yet.
    Unfitted,
    /// Its elements are summed directly.
    Rough,
    Smooth {
        centre: S,
        per_half: S,
        coefficients: [[S; 2]; NODES.len()],
    },
}

pub struct Table<'a, S, const SHARED: bool> {
    mixture: &'a Mixture<S, SHARED>,
    functions: Functions,
    grid: Grid<S>,
    /// The last one stands for every x outside the grid.
    pieces: Vec<Piece<S>>,
    /// For each piece and both cotangents, their sums over its elements, times each power of t.
    moments: Vec<[Polynomial; 2]>,
    /// The terms that fitting may still take. Groups that are met after that stay rough.
    budget: usize,
}

/// Where the elements of a batch lie.
pub struct Places<S> {
    pieces: Lanes<u32>,
    /// From -1 to 1 within a piece.
    t: Lanes<S>,
    /// The lanes that are in no smooth piece.
    missed: Missed,
}

/// The nodes of a group, as elements with cotangents in units of `scale`.
pub struct Nodes<S, const SHARED: bool> {
    pub mixture: Mixture<S, SHARED>,
    pub x: Lanes<S>,
    pub cotangents: [Lanes<S>; 2],
    pub scale: f64,
}

impl<'a, S: Real, const SHARED: bool> Table<'a, S, SHARED> {
    /// `None` if a table would not pay.
    pub fn new(
        mixture: &'a Mixture<S, SHARED>,
        positions: usize,
        functions: Functions,
    ) -> Option<Self> {
        if !may_pay(positions, mixture.components.len()) || mixture.is_empty() {
            return None;
        }
        let grid = Grid::new(&mixture.components, positions / NODES.len())?;
        let mut pieces = vec![Piece::Unfitted; grid.count()];
        pieces.push(Piece::Rough);
        let budget = positions * mixture.components.len() / THRIFT;
        Some(Self { mixture, functions, grid, pieces, moments: Vec::new(), budget })
    }

    /// Both functions at `x`, or anything in the lanes that are missed.
    #[inline(always)]
    fn look_up(&mut self, x: &Lanes<S>, isa: Isa) -> ([Lanes<S>; 2], Places<S>) {
        let mut cubics = [[S::zero(); 8]; LANES];
        let mut places = Places { pieces: self.grid.pieces(x), t: [S::zero(); LANES], missed: 0 };
        for (lane, &index) in places.pieces.iter().enumerate() {
            if let Piece::Unfitted = self.pieces[index as usize] {
                self.fit(index as usize / GROUP);
            }
            let Piece::Smooth { centre, per_half, coefficients } = &self.pieces[index as usize]
            else {
                places.missed |= 1 << lane;
                continue;
            };
            places.t[lane] = (x[lane] - *centre) * *per_half;
            cubics[lane] = polynomial::cubics(coefficients, places.t[lane], isa);
        }
        (polynomial::values(&cubics, &places.t, isa), places)
    }

    /// Hands the cotangents of the lanes that were not missed to their pieces.
    #[inline(always)]
    pub fn add(&mut self, places: &Places<S>, cotangents: &[Lanes<S>; 2], isa: Isa) {
        self.moments.resize(self.pieces.len(), Default::default());
        let powers = polynomial::powers(&places.t);
        for lane in (0..LANES).filter(|lane| places.missed >> lane & 1 == 0) {
            let moments = &mut self.moments[places.pieces[lane] as usize];
            for (moments, cotangents) in moments.iter_mut().zip(cotangents) {
                let cotangent: f64 = cotangents[lane].as_();
                *moments =
                    std::array::from_fn(|n| isa.mul_add(cotangent, powers[lane][n], moments[n]));
            }
        }
    }

    /// Elements whose gradients in the parameters are those of all that were added.
    pub fn nodes(&self) -> impl Iterator<Item = Nodes<S, SHARED>> {
        let groups = self.moments.chunks_exact(GROUP).enumerate();
        let reached = groups.filter(|(_, own)| own.iter().flatten().flatten().any(|&m| m != 0.0));
        reached.map(|(group, moments)| {
            let at_nodes: [[Polynomial; 2]; GROUP] =
                std::array::from_fn(|piece| moments[piece].map(polynomial::weights_of_nodes));
            // Many elements' cotangents can add up past the range of `S`.
            let scale =
                at_nodes.iter().flatten().flatten().fold(f64::MIN_POSITIVE, |a, b| a.max(b.abs()));
            let cotangents = [0, 1].map(|which| {
                each_lane(|lane| {
                    S::from_f64(at_nodes[lane / NODES.len()][which][lane % NODES.len()] / scale)
                })
            });
            let (spans, mixture) = self.group(group);
            Nodes { mixture, x: nodes_of(&spans).map(S::from_f64), cotangents, scale }
        })
    }

    /// A group's pieces, and the components that matter there.
    fn group(&self, group: usize) -> ([Span; GROUP], Mixture<S, SHARED>) {
        let spans: [Span; GROUP] = std::array::from_fn(|i| self.grid.span(group * GROUP + i));
        (spans, smoothness::near(self.mixture, spans[0].to(spans[GROUP - 1]), self.functions))
    }

    #[cold]
    fn fit(&mut self, group: usize) {
        if self.budget == 0 {
            return self.pieces[group * GROUP..][..GROUP].fill(Piece::Rough);
        }
        let (spans, mixture) = self.group(group);
        let cost =
            GROUP_COST * mixture.components.len() + CHOICE_COST * self.mixture.components.len();
        self.budget = self.budget.saturating_sub(cost);
        let x = nodes_of(&spans);
        let values = vectorised(
            #[inline(always)]
            |isa| self.functions.at(&mixture, &mixture.moments(x.map(S::from_f64), &mut [], isa)),
        );
        for (piece, span) in spans.into_iter().enumerate() {
            let lanes: [usize; NODES.len()] =
                std::array::from_fn(|node| piece * NODES.len() + node);
            let both = values
                .each_ref()
                .map(|each| polynomial::through(lanes.map(|lane| each[lane].as_())));
            let coefficients = std::array::from_fn(|n| both.map(|each| S::from_f64(each[n])));
            let [centre, per_half] = [span.centre, span.half.recip()].map(S::from_f64);
            // Far from 0, numbers may lie too far apart to hit the nodes.
            let is_exact = |lane: usize| {
                (S::from_f64(x[lane]) - centre) * per_half == S::from_f64(NODES[lane % NODES.len()])
            };
            let is_sound = lanes.into_iter().all(is_exact)
                && coefficients.iter().flatten().all(|c| (*c * S::from_f64(64.0)).is_finite())
                && smoothness::suits_a_polynomial(&mixture, span, self.functions);
            self.pieces[group * GROUP + piece] = if is_sound {
                Piece::Smooth { centre, per_half, coefficients }
            } else {
                Piece::Rough
            };
        }
    }
}

/// The elements of a task that are left to direct sums: all of them, if there is no table.
/// On the way, `take` gets each batch with what the table has for it. It needs `#[inline(always)]`.
pub fn left_over<'a, S: Real, const SHARED: bool>(
    mut table: Option<&mut Table<'a, S, SHARED>>,
    call: &Mixtures<&[u8]>,
    task: &Task,
    take: impl Fn(&mut Table<'a, S, SHARED>, &Batch, &[Lanes<S>; 2], &Places<S>, Isa),
) -> impl Iterator<Item = Batch> {
    missed_by(batches(call, task), move |batch| {
        let Some(table) = &mut table else { return Missed::MAX };
        vectorised(
            #[inline(always)]
            |isa| {
                let (values, places) = table.look_up(&batch.read(&call.x), isa);
                take(table, batch, &values, &places, isa);
                places.missed
            },
        )
    })
}

impl Functions {
    #[inline(always)]
    pub fn at<S: Real, const SHARED: bool>(
        self,
        mixture: &Mixture<S, SHARED>,
        moments: &Moments<S>,
    ) -> [Lanes<S>; 2] {
        let f_prime = each_lane(|lane| mixture.f_prime(moments, lane));
        match self {
            Self::Values => [each_lane(|lane| mixture.f(moments, lane)), f_prime],
            Self::Slopes => [f_prime, each_lane(|lane| mixture.f_double_prime(moments, lane))],
        }
    }
}

fn nodes_of(spans: &[Span; GROUP]) -> Lanes<f64> {
    each_lane(|lane| {
        let span = spans[lane / NODES.len()];
        span.centre + span.half * NODES[lane % NODES.len()]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of x from -`reach` to `reach`, with 125 even means and uneven weights.
    fn share_missed<S: Real>(sigma: f64, reach: f64) -> f64 {
        let mut random = fastrand::Rng::with_seed(0);
        let weights: Vec<f64> = (0..125).map(|_| random.f64()).collect();
        let means: Vec<f64> = (0..125).map(|k| f64::from(k) / 62.0 - 1.0).collect();
        let mixture = Mixture::<S, true>::of(&weights, &means, &[sigma]);
        let mut table = Table::new(&mixture, 1 << 20, Functions::Values).expect("it pays");
        let missed = (0..100).map(|_| {
            let x = std::array::from_fn(|_| S::from_f64(reach * (2.0 * random.f64() - 1.0)));
            table.look_up(&x, Isa { has_fma: false }).1.missed.count_ones()
        });
        f64::from(missed.sum::<u32>()) / (100 * LANES) as f64
    }

    #[test]
    fn a_usual_mixture_is_interpolated_nearly_everywhere() {
        for (sigma, reach) in [(0.3, 1.0), (0.3, 20.0), (2.0 / 124.0, 1.0), (2.0 / 124.0, 3.0)] {
            assert!(share_missed::<f32>(sigma, reach) < 0.02, "{sigma} {reach}");
        }
        assert!(share_missed::<f64>(0.3, 1.0) < 0.02);
    }

    #[test]
    fn the_sharp_turns_between_distant_components_are_not() {
        assert!(share_missed::<f32>(1e-3, 1.0) > 0.1);
    }
}
