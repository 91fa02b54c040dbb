//! A kernel's source and macros, and its way to machine code.

use std::env;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jax_ext_core::DType;

use crate::cache::Cache;
use crate::compilers::OLDEST_ARCHITECTURE;
use crate::nvrtc::Compiled;
use crate::{Error, Nvrtc, Platform};

/// Each file under `kernels/`, by its path from there.
const SOURCES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sources.rs"));

/// A source file, and the macros that specialise it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// The path from `kernels/`.
    pub file: &'static str,
    /// Each macro's name and value.
    pub defines: Vec<(&'static str, String)>,
    /// Headers that were written for it, by their paths.
    pub generated: Vec<(&'static str, Arc<str>)>,
    /// Whether the compiler may choose products and sums to round once.
    pub fuses_products: bool,
}

/// Every launch looks its program up, and the headers are long.
impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.file, &self.defines).hash(state);
        self.generated.iter().for_each(|(_, text)| text.len().hash(state));
    }
}

/// A macro's value for a dtype.
pub(crate) fn cuda_type(dtype: DType) -> String {
    String::from(match dtype {
        DType::Bool | DType::U8 => "u8",
        DType::I32 => "int",
        DType::U32 => "unsigned",
        DType::I64 => "i64",
        DType::U64 => "u64",
        DType::F16 => "Float16",
        DType::BF16 => "BFloat16",
        DType::F32 => "float",
        DType::F64 => "double",
        DType::C64 => "Complex<float>",
        DType::C128 => "Complex<double>",
    })
}

/// A macro's value for a bool.
pub(crate) fn bit(flag: bool) -> String {
    u8::from(flag).to_string()
}

impl Program {
    pub(crate) fn new(file: &'static str, defines: Vec<(&'static str, String)>) -> Self {
        Self { file, defines, generated: Vec::new(), fuses_products: true }
    }

    /// The machine code: from the disk cache if it is there, else freshly compiled. Needs no GPU.
    pub fn cubin(&self, platform: Platform) -> Result<Vec<u8>, Error> {
        let (nvrtc, target) = platform.compiler()?;
        let options = self.options(nvrtc, target);
        let version = (nvrtc.version, nvrtc.build);
        let key = format!("{:?}", (version, self.file, &options, SOURCES, &self.generated));
        Cache::of_user()?.get_or_insert(&key, || Ok(self.compile(nvrtc, platform, &options)?.cubin))
    }

    /// Compiles afresh, for the warnings and the assembler's report on registers and spills.
    #[cfg(feature = "samples")]
    pub fn report(&self, platform: Platform) -> Result<String, Error> {
        let (nvrtc, target) = platform.compiler()?;
        let mut options = self.options(nvrtc, target);
        // It would otherwise take earlier work from the driver's cache, and report nothing.
        options.extend((nvrtc.version >= (12, 9)).then(|| "--no-cache".into()));
        let verbose = [options.clone(), vec!["--ptxas-options=-v".into()]].concat();
        let compile = |options| self.compile(nvrtc, platform, options);
        // The report displaces the assembler's errors from the log.
        Ok(compile(&verbose).or_else(|_| compile(&options))?.log)
    }

    fn compile(
        &self,
        nvrtc: &Nvrtc,
        platform: Platform,
        options: &[String],
    ) -> Result<Compiled, Error> {
        let generated = self.generated.iter().map(|(path, text)| (*path, &**text));
        let sources: Vec<_> = SOURCES.iter().copied().chain(generated).collect();
        nvrtc.compile(self.file, &sources, options).map_err(|cause| match platform.architecture {
            ..OLDEST_ARCHITECTURE => Error::TooOld(platform.architecture),
            _ => Error::Compile { program: self.file, cause },
        })
    }

    fn options(&self, nvrtc: &Nvrtc, target: u32) -> Vec<String> {
        // Without the built-ins that the kernels do not use, they compile sooner.
        let minimal = (nvrtc.version >= (12, 4)).then_some("--minimal");
        let unfused = (!self.fuses_products).then_some("--fmad=false");
        let fixed = ["--std=c++17", "-default-device"]
            .into_iter()
            .chain(minimal)
            .chain(unfused)
            .map(String::from);
        let defines = self.defines.iter().map(|(name, value)| format!("-D{name}={value}"));
        let extra = env::var("JAX_EXT_NVRTC_FLAGS").unwrap_or_default();
        (fixed.chain([format!("--gpu-architecture=sm_{target}")]))
            .chain(defines)
            .chain(extra.split_whitespace().map(String::from))
            .collect()
    }
}
