//! Picks the NVRTC that suits a GPU and its driver, or says what to install.

use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use itertools::{Itertools, iproduct};

use crate::{Error, Nvrtc};

/// The major versions of CUDA that the kernels are written for, newest first.
const MAJORS: [i32; 2] = [13, 12];
/// CUDA 13 compiles for nothing older.
const OLDEST_FOR_CUDA_13: u32 = 75;
/// The scans wait on one another with `__nanosleep`, which older GPUs lack.
pub(crate) const OLDEST_ARCHITECTURE: u32 = 70;

static FOLDERS: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Names the folders in which to look for NVRTC, best first. An empty one is the loader's path.
/// Only the first call counts.
pub fn set_nvrtc_folders(folders: Vec<PathBuf>) {
    FOLDERS.get_or_init(|| folders);
}

/// What machine code must run on.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    /// The GPU's compute capability, such as 90.
    pub architecture: u32,
    /// The newest major version of CUDA whose code the driver can run.
    pub driver_major: i32,
}

/// A place where NVRTC may be. It is opened only if no better one serves.
struct Candidate {
    path: PathBuf,
    major: i32,
    opened: OnceLock<Result<Nvrtc, String>>,
}

static CANDIDATES: LazyLock<Vec<Candidate>> = LazyLock::new(|| {
    let folders = FOLDERS.get_or_init(|| vec![PathBuf::new()]);
    let candidate = |(folder, major): (&PathBuf, i32)| Candidate {
        path: folder.join(format!("libnvrtc.so.{major}")),
        major,
        opened: OnceLock::new(),
    };
    iproduct!(folders, MAJORS).map(candidate).collect()
});

impl Candidate {
    /// The compiler and its target, or why it cannot serve. No reason means that nothing is there.
    fn serve(&self, platform: Platform) -> Result<(&Nvrtc, u32), Option<String>> {
        let because = |reason: &str| self.path.exists().then(|| reason.into());
        if self.major > platform.driver_major {
            return Err(because("too new for the driver"));
        }
        let opened = self.opened.get_or_init(|| Nvrtc::open(&self.path)).as_ref();
        let nvrtc = opened.map_err(|cause| because(cause))?;
        let (major, minor) = nvrtc.version;
        let reason = || Some(format!("version {major}.{minor} does not know this GPU"));
        Ok((nvrtc, nvrtc.target_for(platform.architecture).ok_or_else(reason)?))
    }
}

impl Platform {
    /// The first NVRTC that compiles for this GPU, and whose code this driver can run, with the
    /// architecture to ask it for.
    pub fn compiler(self) -> Result<(&'static Nvrtc, u32), Error> {
        let mut refused = Vec::new();
        for candidate in CANDIDATES.iter() {
            match candidate.serve(self) {
                Ok(compiler) => return Ok(compiler),
                Err(reason) => {
                    refused.extend(reason.map(|reason| (candidate.path.display(), reason)))
                }
            }
        }
        // The loader answers a bare name with any library of that name that is already open.
        let refused = refused.iter().unique_by(|(_, reason)| reason);
        let mut lines = vec![self.remedy()];
        lines.extend(refused.map(|(path, reason)| format!("{path}: {reason}")));
        let folders = FOLDERS.get().into_iter().flatten().filter(|folder| folder.is_absolute());
        let folders = folders.map(|folder| format!("{}, ", folder.display())).join("");
        lines.push(format!("Searched: {folders}the library path"));
        Err(Error::NoNvrtc { architecture: self.architecture, advice: lines.join("\n") })
    }

    fn remedy(self) -> String {
        if self.driver_major < 12 {
            return "Install NVIDIA's driver 525 or later.".into();
        }
        if self.architecture < OLDEST_ARCHITECTURE {
            return Error::TooOld(self.architecture).to_string();
        }
        let mut pip = String::from("`pip install --upgrade nvidia-cuda-nvrtc-cu12`");
        let mut major = 12;
        if self.driver_major >= 13 && self.architecture >= OLDEST_FOR_CUDA_13 {
            // JAX's CUDA 12 build looks in the wrong place for its own tools if it finds the other.
            pip += " beside jax[cuda12], `pip install --upgrade 'nvidia-cuda-nvrtc<14'` beside \
                    jax[cuda13],";
            major = 13;
        }
        format!(
            "Install it with {pip} or `conda install cuda-nvrtc={major}`, or set CUDA_HOME to a CUDA \
             {major} toolkit. Then restart Python."
        )
    }
}
