//! Interpolation in t from -1 to 1, and its transpose.

use std::array::from_fn;
use std::sync::LazyLock;

use super::{LANES, Lanes};
use crate::real::Real;
use crate::simd::Isa;

/// Chebyshev's nodes, rounded to few bits so that a piece's are exact.
pub const NODES: [f64; 8] =
    [-0.968_75, -0.843_75, -0.562_5, -0.187_5, 0.187_5, 0.562_5, 0.843_75, 0.968_75];

/// A number for each power of t, or for each node.
pub type Polynomial = [f64; NODES.len()];

/// For each node, the polynomial that is 1 there and 0 at the others.
static LAGRANGE: LazyLock<[Polynomial; NODES.len()]> = LazyLock::new(|| {
    NODES.map(|own| {
        let one = from_fn(|n| f64::from(n == 0));
        NODES.iter().filter(|&&other| other != own).fold(one, |so_far: Polynomial, other| {
            from_fn(|n| {
                (if n == 0 { 0.0 } else { so_far[n - 1] } - other * so_far[n]) / (own - other)
            })
        })
    })
});

/// The polynomial with these values at the nodes.
pub fn through(values: Polynomial) -> Polynomial {
    // Taking out a constant keeps its rounding out of the other coefficients.
    let middle = values[NODES.len() / 2];
    let mut sum: Polynomial =
        from_fn(|n| LAGRANGE.iter().zip(values).map(|(basis, y)| basis[n] * (y - middle)).sum());
    sum[0] += middle;
    sum
}

/// The weights that sum any polynomial over the nodes as these moments sum it over elements.
pub fn weights_of_nodes(moments: Polynomial) -> Polynomial {
    LAGRANGE.map(|basis| basis.iter().zip(moments).map(|(c, moment)| c * moment).sum())
}

/// Two cubics that equal two polynomials at `t`. Finding them takes one vector operation.
#[inline(always)]
pub fn cubics<S: Real>(coefficients: &[[S; 2]; NODES.len()], t: S, isa: Isa) -> [S; 8] {
    let (fourth, all) = (t * t * (t * t), coefficients.as_flattened());
    from_fn(|i| isa.mul_add(all[i + 8], fourth, all[i]))
}

#[inline(always)]
pub fn values<S: Real>(cubics: &Lanes<[S; 8]>, t: &Lanes<S>, isa: Isa) -> [Lanes<S>; 2] {
    let [mut first, mut second] = [[S::zero(); LANES]; 2];
    for (lane, (c, &t)) in cubics.iter().zip(t).enumerate() {
        first[lane] = isa.mul_add(isa.mul_add(isa.mul_add(c[6], t, c[4]), t, c[2]), t, c[0]);
        second[lane] = isa.mul_add(isa.mul_add(isa.mul_add(c[7], t, c[5]), t, c[3]), t, c[1]);
    }
    [first, second]
}

#[inline(always)]
pub fn powers<S: Real>(t: &Lanes<S>) -> Lanes<Polynomial> {
    let mut powers = [Polynomial::default(); LANES];
    for (powers, t) in powers.iter_mut().zip(t) {
        let t: f64 = t.as_();
        let (square, fourth) = (t * t, t * t * (t * t));
        let low = [1.0, t, square, square * t];
        *powers = from_fn(|n| if n < 4 { low[n] } else { low[n - 4] * fourth });
    }
    powers
}
