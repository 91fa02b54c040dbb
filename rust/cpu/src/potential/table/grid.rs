//! Cuts the x axis into pieces: equal ones among the means, and ever wider ones in the two *tails*.
//!
//! Widths are powers of two, so an element's place in its piece is exact.

use super::smoothness::radius;
use super::{GROUP, LANES, Lanes};
use crate::potential::mixture::Component;
use crate::real::Real;

/// A tail's pieces double in width after every `1 << TAIL_BITS`, as floats of so many bits do.
const TAIL_BITS: u32 = 4;
const PER_OCTAVE: u32 = 1 << TAIL_BITS;
const TAIL: u32 = 8 * PER_OCTAVE;
/// Past this, a place in the grid has too few digits in an `f32`.
const MOST_PIECES: usize = 1 << 14;
/// The floats near this are the integers.
const ROUNDER: f32 = (3 << 22) as f32;

#[derive(Clone, Copy)]
pub struct Span {
    pub centre: f64,
    pub half: f64,
}

impl Span {
    /// From this one's start to the end of `last`.
    pub fn to(self, last: Self) -> Self {
        let (start, end) = (self.centre - self.half, last.centre + last.half);
        Self { centre: start.midpoint(end), half: (end - start) / 2.0 }
    }
}

pub struct Grid<S> {
    /// Where the equal pieces begin.
    start: f64,
    width: f64,
    equal: u32,
    per_width: S,
}

impl<S: Real> Grid<S> {
    /// `None` if more than `affordable` equal pieces are needed, or a parameter is not valid.
    pub fn new(components: &[Component<S>], affordable: usize) -> Option<Self> {
        let mut sigmas: Vec<f64> = components.iter().map(|each| each.sigma.as_()).collect();
        sigmas.sort_by(f64::total_cmp);
        let means = components.iter().map(|each| -> f64 { each.mean.as_() });
        let (least, most) = (means.clone().reduce(f64::min)?, means.reduce(f64::max)?);
        // The narrowest sigma that can be afforded. Pieces near narrower ones will be rough.
        sigmas[..sigmas.len().div_ceil(2)].iter().find_map(|sigma| {
            let width = (sigma / radius::<S>()).log2().floor().exp2();
            let first = (least / width).floor();
            let equal =
                ((most / width - first) / GROUP as f64).floor().mul_add(GROUP as f64, GROUP as f64);
            let per_width = S::from_f64(width.recip());
            (equal <= affordable.min(MOST_PIECES) as f64 && per_width.is_normal()).then_some(Self {
                start: first * width,
                width,
                equal: equal as u32,
                per_width,
            })
        })
    }

    pub fn count(&self) -> usize {
        (self.equal + 2 * TAIL) as usize
    }

    /// Each element's piece, or [`Self::count`] if it has none. Rounding may pick a neighbour of
    /// an element that is all but on their border.
    #[inline(always)]
    pub fn pieces(&self, x: &Lanes<S>) -> Lanes<u32> {
        let (start, end) = (S::from_f64(self.start), self.equal as f32);
        let leading_bits = |value: f32| value.to_bits() >> (f32::MANTISSA_DIGITS - 1 - TAIL_BITS);
        // A cast would saturate, which does not vectorise.
        let whole = |value: f32| (value + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
        let mut pieces = [0; LANES];
        for (piece, &x) in pieces.iter_mut().zip(x) {
            let place: f32 = ((x - start) * self.per_width).as_();
            let beyond = if place < 0.0 { -place } else { place - end };
            let outward = leading_bits(beyond + PER_OCTAVE as f32)
                .wrapping_sub(leading_bits(PER_OCTAVE as f32));
            *piece = match (place < 0.0, place < end, outward < TAIL) {
                (true, _, true) => TAIL - 1 - outward,
                (false, true, _) => TAIL.wrapping_add(whole(place - 0.5)),
                (false, false, true) => TAIL + self.equal + outward,
                _ => self.count() as u32,
            };
        }
        pieces
    }

    pub fn span(&self, piece: usize) -> Span {
        let in_tail = |outward: u32| {
            let width = f64::from(1 << (outward / PER_OCTAVE));
            (
                (f64::from(PER_OCTAVE + outward % PER_OCTAVE) + 0.5) * width
                    - f64::from(PER_OCTAVE),
                width,
            )
        };
        let (place, width) = match (piece as u32).checked_sub(TAIL) {
            None => {
                let (beyond, width) = in_tail(TAIL - 1 - piece as u32);
                (-beyond, width)
            }
            Some(inner) if inner < self.equal => (f64::from(inner) + 0.5, 1.0),
            Some(inner) => {
                let (beyond, width) = in_tail(inner - self.equal);
                (f64::from(self.equal) + beyond, width)
            }
        };
        Span { centre: self.start + place * self.width, half: width * self.width / 2.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::potential::mixture::Mixture;

    #[test]
    fn every_x_lies_in_its_piece() {
        let mixture = Mixture::<f32, true>::of(&[1.0; 3], &[-0.7, 0.1, 1.3], &[0.02]);
        let grid = Grid::new(&mixture.components, usize::MAX).unwrap();
        for piece in 0..grid.count() {
            let span = grid.span(piece);
            let x = std::array::from_fn(|lane| {
                (span.centre + span.half * (lane as f64 - 31.5) / 32.0) as f32
            });
            assert_eq!(grid.pieces(&x), [piece as u32; LANES]);
        }
        for x in [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e3, -1e30] {
            assert_eq!(grid.pieces(&[x; LANES])[0] as usize, grid.count());
        }
    }
}
