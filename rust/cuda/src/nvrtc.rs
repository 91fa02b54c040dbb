//! One NVRTC library, opened by its path.
//!
//! cudarc's bindings open the first `libnvrtc.so` on the loader's path, whatever its version. That
//! can be a toolkit which the driver or the GPU cannot use, while the right one sits in a wheel.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use libloading::Library;

use crate::library::{describe, open_for_good};

type Status = c_int;
type Handle = *mut c_void;
type Text = *const c_char;

/// Declares the functions that we use, by their names and parameters in `nvrtc.h`.
macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Functions {
            fn of(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are the header's, and the library is never unloaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    nvrtcVersion(*mut c_int, *mut c_int) -> Status;
    nvrtcGetErrorString(Status) -> Text;
    nvrtcGetNumSupportedArchs(*mut c_int) -> Status;
    nvrtcGetSupportedArchs(*mut c_int) -> Status;
    nvrtcCreateProgram(*mut Handle, Text, Text, c_int, *const Text, *const Text) -> Status;
    nvrtcCompileProgram(Handle, c_int, *const Text) -> Status;
    nvrtcGetCUBINSize(Handle, *mut usize) -> Status;
    nvrtcGetCUBIN(Handle, *mut c_char) -> Status;
    nvrtcGetProgramLogSize(Handle, *mut usize) -> Status;
    nvrtcGetProgramLog(Handle, *mut c_char) -> Status;
    nvrtcDestroyProgram(*mut Handle) -> Status;
}

/// A loaded NVRTC.
pub struct Nvrtc {
    /// Where it was loaded from: a bare file name if the loader found it.
    pub path: PathBuf,
    /// The major and minor version.
    pub version: (i32, i32),
    /// The rest of the version, such as the 88 of 13.0.88.
    pub build: u32,
    /// The compute capabilities that it compiles for, such as 90.
    architectures: Vec<u32>,
    functions: Functions,
}

/// What NVRTC made of a program.
pub struct Compiled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// Warnings, and any report that the options asked for.
    #[cfg_attr(not(feature = "samples"), expect(dead_code, reason = "only tests ask for it"))]
    pub log: String,
}

impl Nvrtc {
    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        let functions = Functions::of(open_for_good(path)?).map_err(|error| describe(&error))?;
        let mut nvrtc =
            Self { path: path.into(), version: (0, 0), build: 0, architectures: vec![], functions };
        (nvrtc.version, nvrtc.architectures) = nvrtc.query()?;
        nvrtc.open_builtins()?;
        nvrtc.build = nvrtc.query_build()?;
        Ok(nvrtc)
    }

    fn query(&self) -> Result<((i32, i32), Vec<u32>), String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the pointers are valid, and the list has the length that NVRTC asked for.
        unsafe {
            self.check((self.functions.nvrtcVersion)(&mut major, &mut minor))?;
            self.check((self.functions.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut architectures = vec![0u32; count as usize];
            self.check((self.functions.nvrtcGetSupportedArchs)(architectures.as_mut_ptr().cast()))?;
            Ok(((major, minor), architectures))
        }
    }

    /// Only a macro has it. A compile that fails stops soonest, and leaves the driver alone.
    fn query_build(&self) -> Result<u32, String> {
        const PROBE: &str = r#"
            #define QUOTED(text) #text
            #define VALUE(name) QUOTED(name)
            static_assert(false, "build=" VALUE(__CUDACC_VER_BUILD__));
        "#;
        let log = self.compile("probe", &[("probe", PROBE)], &[]).err().unwrap_or_default();
        let build = log.split('"').find_map(|text| text.strip_prefix("build=")?.parse().ok());
        build.ok_or_else(|| format!("it did not tell its full version: {log}"))
    }

    /// The architecture to compile for, so that the code runs on such a GPU.
    ///
    /// A GPU also runs the code of the first of its generation. The nearest would not do: sm_101 is
    /// a Tegra, whose code sm_103 cannot run.
    pub(crate) fn target_for(&self, architecture: u32) -> Option<u32> {
        [architecture, architecture / 10 * 10].into_iter().find(|x| self.architectures.contains(x))
    }

    /// NVRTC opens them by name when it first compiles, which finds them only if they are loaded.
    fn open_builtins(&self) -> Result<(), String> {
        let (major, minor) = self.version;
        let builtins = self.path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        if self.path.is_absolute() && fs::exists(&builtins).unwrap_or(false) {
            open_for_good(&builtins)?;
        }
        Ok(())
    }

    fn check(&self, status: Status) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC gives a static string for every status.
        let name = unsafe { CStr::from_ptr((self.functions.nvrtcGetErrorString)(status)) };
        Err(name.to_string_lossy().into_owned())
    }

    /// Compiles `file`, one of the named `sources`. A failure gives its status and the log.
    ///
    /// It asks for a cubin, since a driver older than NVRTC would reject its PTX.
    pub(crate) fn compile(
        &self,
        file: &str,
        sources: &[(&str, &str)],
        options: &[String],
    ) -> Result<Compiled, String> {
        let unit = Unit::new(self, file, sources)?;
        let options = Texts::of(options.iter().map(String::as_str));
        let functions = &self.functions;
        // SAFETY: the program is alive, and there are as many options as stated.
        let status = unsafe {
            (functions.nvrtcCompileProgram)(unit.handle, options.count(), options.start())
        };
        let log = unit.fetch(functions.nvrtcGetProgramLogSize, functions.nvrtcGetProgramLog)?;
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into();
        self.check(status).map_err(|name| format!("{name}\n{log}"))?;
        Ok(Compiled {
            cubin: unit.fetch(functions.nvrtcGetCUBINSize, functions.nvrtcGetCUBIN)?,
            log,
        })
    }
}

/// An array of C strings.
struct Texts {
    pointers: Vec<Text>,
    _owners: Vec<CString>,
}

impl Texts {
    fn of<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let c_string = |text| CString::new(text).expect("sources and options hold no NUL");
        let owners: Vec<_> = texts.into_iter().map(c_string).collect();
        Self { pointers: owners.iter().map(|text| text.as_ptr()).collect(), _owners: owners }
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }

    fn start(&self) -> *const Text {
        self.pointers.as_ptr()
    }
}

/// An `nvrtcProgram`.
struct Unit<'a> {
    nvrtc: &'a Nvrtc,
    handle: Handle,
}

impl<'a> Unit<'a> {
    fn new(nvrtc: &'a Nvrtc, file: &str, sources: &[(&str, &str)]) -> Result<Self, String> {
        let names = Texts::of(sources.iter().map(|&(name, _)| name));
        let texts = Texts::of(sources.iter().map(|&(_, text)| text));
        let main = Texts::of([format!("#include \"{file}\"").as_str()]);
        let mut handle = null_mut();
        // SAFETY: the two arrays have the stated length, and NVRTC copies every string.
        nvrtc.check(unsafe {
            (nvrtc.functions.nvrtcCreateProgram)(
                &mut handle,
                main.pointers[0],
                c"jax_ext.cu".as_ptr(),
                texts.count(),
                texts.start(),
                names.start(),
            )
        })?;
        Ok(Self { nvrtc, handle })
    }

    /// Copies out a product of the compile, given NVRTC's pair of functions for it.
    fn fetch(
        &self,
        size_of: unsafe extern "C" fn(Handle, *mut usize) -> Status,
        copy: unsafe extern "C" fn(Handle, *mut c_char) -> Status,
    ) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the program is alive, and the buffer has the size that NVRTC asked for.
        unsafe {
            self.nvrtc.check(size_of(self.handle, &mut size))?;
            let mut bytes = vec![0u8; size];
            self.nvrtc.check(copy(self.handle, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Unit<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        unsafe { (self.nvrtc.functions.nvrtcDestroyProgram)(&mut self.handle) };
    }
}
