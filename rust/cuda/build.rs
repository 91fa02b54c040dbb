//! Embeds every file under `kernels/`, so that a new header needs no entry in a list.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn collect(folder: &Path, files: &mut Vec<PathBuf>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            collect(&path, files)?;
        } else if path.extension().is_some_and(|extension| extension == "cu" || extension == "cuh")
        {
            files.push(path);
        }
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let root = Path::new("../../kernels").canonicalize()?;
    println!("cargo::rerun-if-changed={}", root.display());
    let mut files = Vec::new();
    collect(&root, &mut files)?;
    files.sort();
    let mut table = String::from("&[");
    for path in files {
        write!(table, "({:?}, include_str!({path:?})),", path.strip_prefix(&root)?)?;
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("sources.rs"), table + "]")?)
}
