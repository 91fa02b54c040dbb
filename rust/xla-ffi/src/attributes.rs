//! A call's static attributes.

use crate::{Error, sys};

#[derive(Clone, Copy, Debug, Hash)]
enum Value<'a> {
    Bool(bool),
    Integer(i64),
    Text(&'a [u8]),
    Other,
}

/// Attributes by name. Reading one removes it, so that [`Self::finish`] can refuse the rest.
#[derive(Debug, Hash)]
pub struct Attributes<'a>(Vec<(&'a [u8], Value<'a>)>);

impl<'a> Attributes<'a> {
    /// # Safety
    /// `raw` must belong to a call frame that XLA keeps alive for `'a`.
    pub(crate) unsafe fn decode(raw: &'a sys::Attrs) -> Self {
        // SAFETY: the three arrays hold `size` entries. Each value is read as the type that XLA
        // tagged it with, and lives as long as the frame.
        let decode = |index: usize| unsafe {
            let bytes = |span: *const sys::ByteSpan| sys::slice((*span).ptr, (*span).len);
            let payload = *raw.attrs.add(index);
            let value = match *raw.types.add(index) {
                sys::ATTRIBUTE_STRING => Value::Text(bytes(payload.cast())),
                sys::ATTRIBUTE_SCALAR => {
                    let scalar = &*payload.cast::<sys::Scalar>();
                    match scalar.dtype {
                        sys::TYPE_PRED => Value::Bool(*scalar.value.cast::<u8>() != 0),
                        sys::TYPE_S64 => Value::Integer(*scalar.value.cast()),
                        _ => Value::Other,
                    }
                }
                _ => Value::Other,
            };
            (bytes(*raw.names.add(index)), value)
        };
        Self((0..raw.size as usize).map(decode).collect())
    }

    fn take<T>(
        &mut self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Result<T, Error> {
        let index = (self.0.iter().position(|(key, _)| *key == name.as_bytes()))
            .ok_or_else(|| Error::InvalidArgument(format!("attribute `{name}` is missing")))?;
        convert(self.0.swap_remove(index).1)
            .ok_or_else(|| Error::InvalidArgument(format!("attribute `{name}` must be {expected}")))
    }

    /// Takes a boolean.
    pub fn bool(&mut self, name: &str) -> Result<bool, Error> {
        self.take(name, "a bool", |value| match value {
            Value::Bool(flag) => Some(flag),
            _ => None,
        })
    }

    /// Takes a non-negative 64-bit integer.
    pub fn index(&mut self, name: &str) -> Result<usize, Error> {
        self.take(name, "a non-negative int64", |value| match value {
            Value::Integer(number) => number.try_into().ok(),
            _ => None,
        })
    }

    /// Takes a string.
    pub fn text(&mut self, name: &str) -> Result<&'a str, Error> {
        self.take(name, "a UTF-8 string", |value| match value {
            Value::Text(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        })
    }

    /// Fails if an attribute was never read, since ignoring it could change the call's meaning.
    pub fn finish(self) -> Result<(), Error> {
        self.0.first().map_or(Ok(()), |(name, _)| {
            let name = String::from_utf8_lossy(name);
            Err(Error::InvalidArgument(format!("attribute `{name}` is unknown")))
        })
    }
}
