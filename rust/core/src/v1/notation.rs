//! Writes a program's text from formulas.

use std::cell::{Cell, RefCell};
use std::fmt::Write;
use std::ops::{Add, Mul, Sub};

use jax_ext_ir::Type;

use crate::DType;

/// A program so far.
pub struct Text {
    lines: RefCell<String>,
    values: Cell<usize>,
    real: Type,
}

/// A number in the state's precision, by the values of its parts. It may also be a condition.
#[derive(Clone, Copy)]
pub struct Term<'a> {
    text: &'a Text,
    re: usize,
    im: Option<usize>,
}

fn float_type(dtype: DType) -> Type {
    if dtype.real() == DType::F64 { Type::F64 } else { Type::F32 }
}

impl Text {
    pub fn new(state: DType) -> Self {
        Self { lines: RefCell::default(), values: Cell::new(0), real: float_type(state) }
    }

    pub fn finish(&self) -> String {
        self.lines.take()
    }

    fn line(&self, head: &str, values: &[usize]) {
        let mut lines = self.lines.borrow_mut();
        lines.push_str(head);
        values.iter().for_each(|value| write!(lines, " v{value}").expect("a string has room"));
        lines.push('\n');
    }

    fn define(&self, keyword: &str, ty: Type, operands: &[usize]) -> usize {
        self.define_as(&format!("{keyword} {}", ty.name()), operands)
    }

    fn define_as(&self, definition: &str, operands: &[usize]) -> usize {
        let value = self.values.replace(self.values.get() + 1);
        self.line(&format!("v{value} = {definition}"), operands);
        value
    }

    fn term(&self, dtype: DType, mut part: impl FnMut() -> usize) -> Term<'_> {
        Term { text: self, re: part(), im: (dtype.parts() == 2).then(part) }
    }

    fn real_term(&self, re: usize) -> Term<'_> {
        Term { text: self, re, im: None }
    }

    pub fn number(&self, number: f64) -> Term<'_> {
        let bits = match self.real {
            Type::F32 => (number as f32).to_bits().into(),
            _ => number.to_bits(),
        };
        self.real_term(self.define_as(&format!("constant {} {bits:x}", self.real.name()), &[]))
    }

    /// The next state, parameter or input, which is stored as `dtype`.
    pub fn leaf(&self, kind: &str, dtype: DType) -> Term<'_> {
        let ty = if dtype == DType::Bool { Type::Bool } else { float_type(dtype) };
        self.term(dtype, || self.converted(self.define(kind, ty, &[]), ty, self.real))
    }

    /// The next input is a flag. Gives whether its step starts from nothing.
    pub fn fresh_flag(&self) -> Term<'_> {
        let flag = self.define("input", Type::U32, &[]);
        let [mask, fresh] = ["constant u32 3", "constant u32 2"].map(|x| self.define_as(x, &[]));
        let low_bits = self.define("bit_and", Type::U32, &[flag, mask]);
        self.real_term(self.define("eq", Type::Bool, &[low_bits, fresh]))
    }

    pub fn adjoint<'a>(&'a self, state: Term<'a>) -> Term<'a> {
        let adjoint = |part| self.define("adjoint", self.real, &[part]);
        Term { text: self, re: adjoint(state.re), im: state.im.map(adjoint) }
    }

    /// A statement for each part of these terms.
    pub fn state(&self, keyword: &str, terms: &[Term<'_>]) {
        self.line(keyword, &terms.iter().map(|term| term.re).collect::<Vec<_>>());
        if let Some(parts) = terms.iter().map(|term| term.im).collect::<Option<Vec<_>>>() {
            self.line(keyword, &parts);
        }
    }

    /// The next output, which is stored as `dtype`.
    pub fn output(&self, term: Term<'_>, dtype: DType) {
        for part in [term.re].into_iter().chain(term.im) {
            self.line("output", &[self.converted(part, self.real, float_type(dtype))]);
        }
    }

    fn converted(&self, value: usize, from: Type, to: Type) -> usize {
        if from == to { value } else { self.define("convert", to, &[value]) }
    }
}

impl<'a> Term<'a> {
    /// An operation on real terms, of which this is the first.
    pub fn apply(self, op: &str, others: &[Self]) -> Self {
        let operands: Vec<_> = [self].iter().chain(others).map(|term| term.re).collect();
        let ty = if matches!(op, "lt" | "le") { Type::Bool } else { self.text.real };
        self.text.real_term(self.text.define(op, ty, &operands))
    }

    pub fn number(self, number: f64) -> Self {
        self.text.number(number)
    }

    /// `self·factor + addend`. The part that is largest for a gate near 1 is rounded last.
    pub fn times_plus(self, factor: Self, addend: Self) -> Self {
        let (Some([a, b]), Some([x, y]), Some([re, im])) =
            (self.parts(), factor.parts(), addend.parts())
        else {
            return self.apply("fma", &[factor, addend]);
        };
        let re = a.times_plus(x, b.apply("neg", &[]).times_plus(y, re));
        re.with_imaginary(a.times_plus(y, b.times_plus(x, im)))
    }

    fn parts(self) -> Option<[Self; 2]> {
        Some([self.re, self.im?].map(|part| self.text.real_term(part)))
    }

    fn with_imaginary(self, im: Self) -> Self {
        Self { im: Some(im.re), ..self }
    }
}

impl Add for Term<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        match self.parts().zip(other.parts()) {
            Some(([a, b], [x, y])) => (a + x).with_imaginary(b + y),
            None => self.apply("add", &[other]),
        }
    }
}

impl Mul for Term<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        match self.parts().zip(other.parts()) {
            Some(([a, b], [x, y])) => (a * x - b * y).with_imaginary(a * y + b * x),
            None => self.apply("mul", &[other]),
        }
    }
}

impl Sub for Term<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.apply("sub", &[other])
    }
}

impl<'a> Sub<Term<'a>> for f64 {
    type Output = Term<'a>;

    fn sub(self, term: Term<'a>) -> Term<'a> {
        term.number(self) - term
    }
}
