//! Compiled kernels on disk. A cache that is missing, damaged or read-only costs only a compile.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// A folder of files, each named for the hash of its key and opening with a checksum.
pub struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    /// `$JAX_EXT_CACHE_DIR`, or `jax_ext` in the user's cache folder.
    pub fn of_user() -> Self {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        Self { folder: variable("JAX_EXT_CACHE_DIR").or_else(|| Some(caches?.join("jax_ext"))) }
    }

    pub fn get_or_insert<E>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let Some(folder) = &self.folder else { return make() };
        let name: String = Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
        if let Some(contents) = read(&folder.join(&name)) {
            return Ok(contents);
        }
        let contents = make()?;
        // The kernel is usable whether or not it can be kept.
        let _ = write(folder, &name, &contents);
        Ok(contents)
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let file = fs::read(path).ok()?;
    let (checksum, contents) = file.split_at_checked(Sha256::output_size())?;
    (Sha256::digest(contents)[..] == *checksum).then(|| contents.to_vec())
}

/// Renames a finished file into place, so that racing processes never see half of one.
fn write(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&Sha256::digest(contents))?;
    file.write_all(contents)?;
    file.persist(folder.join(name))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(folder: &Path, key: &str, fresh: &[u8]) -> Vec<u8> {
        let cache = Cache { folder: Some(folder.into()) };
        cache.get_or_insert(key, || Ok::<_, ()>(fresh.to_vec())).unwrap()
    }

    #[test]
    fn keeps_entries_by_key() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(fetch(folder.path(), "a", b"first"), b"first");
        assert_eq!(fetch(folder.path(), "a", b"second"), b"first");
        assert_eq!(fetch(folder.path(), "b", b"second"), b"second");
    }

    #[test]
    fn replaces_a_damaged_entry() {
        for kept_bytes in [0, 10, 34] {
            let folder = tempfile::tempdir().unwrap();
            fetch(folder.path(), "a", b"first");
            let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
            fs::write(&entry, &fs::read(&entry).unwrap()[..kept_bytes]).unwrap();
            assert_eq!(fetch(folder.path(), "a", b"second"), b"second");
            assert_eq!(fetch(folder.path(), "a", b"third"), b"second");
        }
    }

    #[test]
    fn works_without_a_usable_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(fetch(&file.path().join("cache"), "a", b"first"), b"first");
    }
}
