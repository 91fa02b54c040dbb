//! Opens NVIDIA's shared libraries.

use std::path::Path;

use libloading::Library;

pub fn open_for_good(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: these are NVIDIA's libraries, and loading one runs only its own initialisers.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(describe(&error)),
    }
}

/// libloading keeps the loader's own words in the error's source.
pub fn describe(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
