//! Compiled kernels on disk. A cache that is missing, damaged or read-only costs only a compile.

use std::env;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use sha2::{Digest, Sha256};

use crate::Error;

const DEFAULT_MEGABYTES: u64 = 1000;

/// `$JAX_EXT_CACHE_DIR`, or `jax_ext` in the user's cache folder.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let caches = variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("JAX_EXT_CACHE_DIR").or_else(|| Some(caches?.join("jax_ext")))
}

/// Why the kernels that this process compiles could not be kept in `folder`, if there is a reason.
pub fn cache_fault(folder: &Path) -> Option<&'static str> {
    let nearest = folder.ancestors().find(|each| each.exists()).unwrap_or(Path::new("."));
    match tempfile::NamedTempFile::new_in(nearest).and_then(|probe| probe.as_file().metadata()) {
        Ok(written) => (!is_trusted(&written)).then_some("its files are not private"),
        Err(_) => Some("not writable"),
    }
}

/// A folder of files, each named for the hash of its key and opening with a checksum.
pub struct Cache {
    folder: Option<PathBuf>,
    max_bytes: u64,
}

impl Cache {
    pub fn of_user() -> Result<Self, Error> {
        let megabytes = match env::var_os("JAX_EXT_CACHE_MB").filter(|value| !value.is_empty()) {
            None => DEFAULT_MEGABYTES,
            Some(text) => {
                text.to_str().and_then(|text| text.parse().ok()).ok_or(Error::CacheLimit(text))?
            }
        };
        Ok(Self { folder: cache_folder(), max_bytes: megabytes.saturating_mul(1_000_000) })
    }

    pub fn get_or_insert<E>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let Some(folder) = &self.folder else { return make() };
        let name: String = Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
        if let Some(contents) = read(folder, &name) {
            return Ok(contents);
        }
        let contents = make()?;
        // The kernel is usable whether or not it can be kept.
        let _ = write(folder, &name, &contents).and_then(|()| trim(folder, self.max_bytes));
        Ok(contents)
    }
}

/// It covers the name, so that one kernel's file cannot stand in for another's.
fn checksum(name: &str, contents: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(name).chain_update(contents).finalize().into()
}

/// Entries are code that we run, so none may come from another user but root.
fn is_trusted(file: &Metadata) -> bool {
    let others_may_write = file.mode() & 0o022 != 0;
    let owners = [rustix::process::geteuid().as_raw(), 0];
    file.is_file() && !others_may_write && owners.contains(&file.uid())
}

fn read(folder: &Path, name: &str) -> Option<Vec<u8>> {
    // Opening a pipe would otherwise wait for ever.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let mut file = File::from(rustix::fs::open(folder.join(name), flags, Mode::empty()).ok()?);
    file.metadata().ok().filter(is_trusted)?;
    let (mut stored, mut contents) = ([0; 32], Vec::new());
    file.read_exact(&mut stored).and_then(|()| file.read_to_end(&mut contents)).ok()?;
    (checksum(name, &contents) == stored).then(|| {
        // The time of its last use, since many file systems keep no access times.
        let _ = file.set_modified(SystemTime::now());
        contents
    })
}

/// Renames a finished file into place, so that racing processes never see half of one.
fn write(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&checksum(name, contents))?;
    file.write_all(contents)?;
    file.persist(folder.join(name))?;
    Ok(())
}

/// Keeps the entries that were used last. The folder may hold other files of the user's, even some
/// named by hashes, so only one with our checksum is removed.
fn trim(folder: &Path, max_bytes: u64) -> io::Result<()> {
    let described = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.len() == 64)?;
        let file = entry.metadata().ok()?;
        Some((file.modified().ok()?, file.len(), name))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(described).collect();
    entries.sort_unstable();
    let mut total = 0;
    for (_, bytes, name) in entries.into_iter().rev() {
        total += bytes;
        if total > max_bytes && read(folder, &name).is_some() {
            // Another process may be trimming too.
            let _ = fs::remove_file(folder.join(name));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn fetch(folder: &Path, key: &str, fresh: &[u8]) -> Vec<u8> {
        let cache = Cache { folder: Some(folder.into()), max_bytes: 3 * (32 + 6) };
        cache.get_or_insert(key, || Ok::<_, ()>(fresh.to_vec())).unwrap()
    }

    /// A cache with one entry, and that entry's path.
    fn holding(key: &str) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        fetch(folder.path(), key, b"first");
        let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        (folder, entry)
    }

    fn assert_replaced_after(spoil: impl Fn(&Path) -> io::Result<()>) {
        let (folder, entry) = holding("a");
        spoil(&entry).unwrap();
        assert_eq!(fetch(folder.path(), "a", b"second"), b"second");
        assert_eq!(fetch(folder.path(), "a", b"third"), b"second");
    }

    #[test]
    fn keeps_entries_by_key() {
        let (folder, _) = holding("a");
        assert_eq!(fetch(folder.path(), "a", b"second"), b"first");
        assert_eq!(fetch(folder.path(), "b", b"second"), b"second");
    }

    #[test]
    fn drops_the_entry_that_was_used_longest_ago_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let others = ["notes", &"a".repeat(64)].map(|name| folder.path().join(name));
        others.iter().for_each(|path| fs::write(path, [0; 200]).unwrap());
        let fetch_later = |key, fresh| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            fetch(folder.path(), key, fresh)
        };
        for key in ["a", "b", "c", "a", "d"] {
            fetch_later(key, b"first");
        }
        let is_kept = |key| fetch_later(key, b"later") == b"first";
        assert_eq!(["a", "c", "d", "b"].map(is_kept), [true, true, true, false]);
        assert!(others.iter().all(|path| path.exists()));
    }

    #[test]
    fn replaces_an_entry_cut_or_changed_at_any_byte() {
        for index in 0..32 + b"first".len() {
            assert_replaced_after(|entry| fs::write(entry, &fs::read(entry)?[..index]));
            assert_replaced_after(|entry| {
                let mut bytes = fs::read(entry)?;
                bytes[index] ^= 1;
                fs::write(entry, bytes)
            });
        }
    }

    #[test]
    fn replaces_an_entry_of_another_key() {
        assert_replaced_after(|entry| fs::copy(&holding("b").1, entry).map(drop));
    }

    #[test]
    fn replaces_a_pipe() {
        assert_replaced_after(|entry| {
            fs::remove_file(entry)?;
            Ok(rustix::fs::mkfifoat(rustix::fs::CWD, entry, Mode::RWXU)?)
        });
    }

    #[test]
    fn replaces_an_entry_that_another_user_could_have_written() {
        for mode in [0o620, 0o602] {
            assert_replaced_after(|entry| fs::set_permissions(entry, Permissions::from_mode(mode)));
        }
        // Only root can give a file away.
        if rustix::process::geteuid().is_root() {
            assert_replaced_after(|entry| std::os::unix::fs::chown(entry, Some(1), None));
        }
    }

    #[test]
    fn works_without_a_usable_folder() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(fetch(&file.path().join("cache"), "a", b"first"), b"first");
    }
}
