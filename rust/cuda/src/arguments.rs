//! A kernel's arguments. One description gives both their C++ declaration and their values.

/// A place in one of a call's buffers. A plan serves any buffers that are aligned as these are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    buffer: usize,
    offset: usize,
    buffer_alignment: usize,
}

impl Address {
    /// No plan gains from more.
    const ALIGNED: usize = 64;

    /// The start of the buffer with this index, which lies at `place` in device memory.
    pub fn of_buffer(buffer: usize, place: usize) -> Self {
        Self { buffer, offset: 0, buffer_alignment: 1 << (place | Self::ALIGNED).trailing_zeros() }
    }

    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// In bytes.
    pub(crate) fn alignment(self) -> usize {
        1 << (self.buffer_alignment | self.offset).trailing_zeros()
    }
}

/// Every field is made of these, so a struct has no padding.
#[derive(Clone, Copy, Debug)]
pub enum Word {
    Number(usize),
    Pointer(Address),
}

impl Word {
    pub fn in_buffers(self, places: &[usize]) -> usize {
        match self {
            Self::Number(number) => number,
            Self::Pointer(address) => places[address.buffer] + address.offset,
        }
    }
}

/// A C++ struct, with a value for each field.
#[derive(Clone, Debug)]
pub struct Record {
    name: &'static str,
    /// Those of the structs that its fields have.
    inner_declarations: Vec<String>,
    fields: String,
    pub words: Vec<Word>,
}

impl Record {
    pub fn new(name: &'static str) -> Self {
        Self { name, inner_declarations: Vec::new(), fields: String::new(), words: Vec::new() }
    }

    /// A negative number wraps around.
    pub fn number(self, name: &str, number: usize) -> Self {
        self.field("i64", name, [Word::Number(number)])
    }

    pub fn numbers(self, name: &str, numbers: Vec<usize>) -> Self {
        self.field("i64", &array(name, &numbers), numbers.into_iter().map(Word::Number))
    }

    pub fn pointer(self, target: &str, name: &str, address: impl Into<Option<Address>>) -> Self {
        self.field(&format!("{target}*"), name, [pointer_or_null(address.into())])
    }

    pub fn pointers(self, target: &str, name: &str, addresses: Vec<Option<Address>>) -> Self {
        let name = array(name, &addresses);
        self.field(&format!("{target}*"), &name, addresses.into_iter().map(pointer_or_null))
    }

    pub fn record(self, name: &str, record: Self) -> Self {
        self.nested(name, vec![record])
    }

    /// They must all be laid out alike.
    pub fn records(self, name: &str, records: Vec<Self>) -> Self {
        self.nested(&array(name, &records), records)
    }

    /// Declares it, and the structs that it holds.
    pub fn header(&self) -> String {
        format!("#pragma once\n\n{}", self.declarations().join("\n"))
    }

    fn declarations(&self) -> Vec<String> {
        let own = format!("struct {} {{\n{}}};\n", self.name, self.fields);
        self.inner_declarations.iter().cloned().chain([own]).collect()
    }

    fn nested(mut self, name: &str, records: Vec<Self>) -> Self {
        // Two layouts under one name are both kept, and then do not compile.
        for declaration in records.iter().flat_map(Self::declarations) {
            if !self.inner_declarations.contains(&declaration) {
                self.inner_declarations.push(declaration);
            }
        }
        self.field(records[0].name, name, records.into_iter().flat_map(|record| record.words))
    }

    fn field(mut self, ty: &str, name: &str, words: impl IntoIterator<Item = Word>) -> Self {
        self.fields += &format!("  {ty} {name};\n");
        self.words.extend(words);
        self
    }
}

fn array<T>(name: &str, items: &[T]) -> String {
    assert!(!items.is_empty(), "C++ has no empty arrays");
    format!("{name}[{}]", items.len())
}

fn pointer_or_null(address: Option<Address>) -> Word {
    address.map_or(Word::Number(0), Word::Pointer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_declaration_and_the_values_have_one_order() {
        let place = |offset| Address::of_buffer(1, 0).plus(offset);
        let pair = |at| Record::new("Pair").pointer("char", "start", at).numbers("by", vec![7, 8]);
        let pairs = vec![pair(Some(place(4))), pair(None)];
        let record = Record::new("All").number("steps", 5).records("pairs", pairs);
        assert_eq!(
            record.header(),
            "#pragma once\n\nstruct Pair {\n  char* start;\n  i64 by[2];\n};\n\n\
             struct All {\n  i64 steps;\n  Pair pairs[2];\n};\n"
        );
        let values: Vec<_> = record.words.iter().map(|word| word.in_buffers(&[100, 200])).collect();
        assert_eq!(values, [5, 204, 7, 8, 0, 7, 8]);
    }

    #[test]
    fn an_address_is_as_aligned_as_its_buffer_and_its_offset() {
        let alignment = |place, offset| Address::of_buffer(0, place).plus(offset).alignment();
        assert_eq!([alignment(0, 0), alignment(4096, 24), alignment(4100, 64)], [64, 8, 4]);
    }
}
