//! From text to a verified program. Anyone can write that text, so nothing in it is trusted.

use crate::{Gradient, InvalidProgram, Leaf, Node, Op, Program, Type, Value, invalid};

const MAX_BYTES: usize = 1 << 20;
const MAX_LINES: usize = 20_000;
/// Twice what a step may have, for its tangents.
const MAX_STATES: usize = 32;
/// Of parameters, of inputs and of outputs.
const MAX_PORTS: usize = 128;

pub fn parse(text: &str) -> Result<Program, InvalidProgram> {
    if text.len() > MAX_BYTES || text.lines().count() > MAX_LINES {
        return Err(invalid!("a program may have at most {MAX_LINES} lines and {MAX_BYTES} bytes"));
    }
    let mut parser = Parser::default();
    for (index, line) in text.lines().enumerate() {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        let in_line = |error| invalid!("line {} of the program ({line:.60}): {error}", index + 1);
        parser.statement(&words).map_err(in_line)?;
    }
    parser.finish()
}

#[derive(Default)]
struct Parser {
    program: Program,
    /// By their numbers in the text, which may give one value several.
    values: Vec<Value>,
    /// The state that each adjoint belongs to, and its cotangent once that is given.
    adjoints: Vec<(usize, Option<Value>)>,
}

impl Parser {
    fn statement(&mut self, words: &[&str]) -> Result<(), InvalidProgram> {
        match *words {
            [] => {}
            [name, "=", keyword, ty, ref operands @ ..] => {
                if name != format!("v{}", self.values.len()) {
                    return Err(invalid!("expected v{} to be defined", self.values.len()));
                }
                let ty = Type::named(ty).ok_or_else(|| invalid!("unknown type"))?;
                let value = self.definition(keyword, ty, operands)?;
                self.values.push(value);
            }
            ["next", value] => self.program.next.push(self.value(value)?),
            ["output", value] => self.program.outputs.push(self.value(value)?),
            ["d_state", state, value] => {
                let Gradient { of, value } = self.gradient(Leaf::State, state, value)?;
                let open = self.adjoints.iter_mut().find(|adjoint| **adjoint == (of, None));
                open.ok_or_else(|| invalid!("each adjoint takes one d_state"))?.1 = Some(value);
            }
            ["d_param", param, value] => {
                let gradient = self.gradient(Leaf::Param, param, value)?;
                if self.program.d_params.iter().any(|other| other.of == gradient.of) {
                    return Err(invalid!("that parameter already has a gradient"));
                }
                self.program.d_params.push(gradient);
            }
            _ => return Err(invalid!("unknown statement")),
        }
        Ok(())
    }

    fn definition(
        &mut self,
        keyword: &str,
        ty: Type,
        words: &[&str],
    ) -> Result<Value, InvalidProgram> {
        let node = match (Leaf::named(keyword), words) {
            (Some(Leaf::Adjoint), &[state]) => {
                let state = self.float_leaf(Leaf::State, state, ty)?;
                if self.adjoints.iter().any(|&(other, _)| other == state) {
                    return Err(invalid!("that state already has an adjoint"));
                }
                self.adjoints.push((state, None));
                Node::Leaf(Leaf::Adjoint, self.adjoints.len() - 1)
            }
            (Some(kind), []) if kind != Leaf::Adjoint => return Ok(self.program.declare(kind, ty)),
            (None, &[bits]) if keyword == "constant" => Node::Constant(
                u64::from_str_radix(bits, 16).map_err(|_| invalid!("expected hexadecimal bits"))?,
            ),
            _ => {
                let op = Op::named(keyword).ok_or_else(|| invalid!("unknown operation"))?;
                let operands = words.iter().map(|word| self.value(word));
                Node::Apply(op, operands.collect::<Result<_, _>>()?)
            }
        };
        if !self.program.graph.accepts(&node, ty) {
            return Err(invalid!("{keyword} cannot make a {} of that", ty.name()));
        }
        Ok(self.program.graph.add(node, ty))
    }

    fn value(&self, word: &str) -> Result<Value, InvalidProgram> {
        let number = word.strip_prefix('v').and_then(|digits| digits.parse::<usize>().ok());
        let value = number.and_then(|number| self.values.get(number));
        value.copied().ok_or_else(|| invalid!("{word:.20} is not an earlier value"))
    }

    /// The index of a leaf that can have a cotangent of type `ty`.
    fn float_leaf(&self, kind: Leaf, word: &str, ty: Type) -> Result<usize, InvalidProgram> {
        let (graph, leaf) = (&self.program.graph, self.value(word)?);
        match *graph.node(leaf) {
            Node::Leaf(own, index) if own == kind && graph.ty(leaf) == ty && ty.is_float() => {
                Ok(index)
            }
            _ => Err(invalid!("{word} must be a float {} of its cotangent's type", kind.name())),
        }
    }

    fn gradient(&self, kind: Leaf, leaf: &str, value: &str) -> Result<Gradient, InvalidProgram> {
        let value = self.value(value)?;
        Ok(Gradient { of: self.float_leaf(kind, leaf, self.program.graph.ty(value))?, value })
    }

    fn finish(self) -> Result<Program, InvalidProgram> {
        let Self { mut program, adjoints, .. } = self;
        if !(1..=MAX_STATES).contains(&program.states.len()) {
            return Err(invalid!("a program must have from 1 to {MAX_STATES} states"));
        }
        if program.params.len().max(program.inputs.len()).max(program.outputs.len()) > MAX_PORTS {
            return Err(invalid!("a program may have {MAX_PORTS} parameters, inputs and outputs"));
        }
        if !program.next.iter().map(|&next| program.graph.ty(next)).eq(program.states.clone()) {
            return Err(invalid!("each state needs one `next` of its type, in order"));
        }
        let reads_adjoint = program.graph.dependents(&[Leaf::Adjoint]);
        if program.next.iter().any(|&next| reads_adjoint[next]) {
            return Err(invalid!("a next state must not depend on an adjoint"));
        }
        for (of, value) in adjoints {
            let value = value.ok_or_else(|| invalid!("each adjoint takes one d_state"))?;
            program.d_states.push(Gradient { of, value });
        }
        Ok(program)
    }
}
