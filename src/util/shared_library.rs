//! Shared libraries that are loaded when first needed, so that the program starts without them.
//!
//! `cust` and `realsense-rust` call their libraries' functions as ordinary symbols. [`forward`] defines
//! each such symbol as a jump into the library, so the linker finds no need for that.

use libloading::Library;
use std::error::Error;
use std::ffi::{OsString, c_void};
use std::sync::OnceLock;

pub(crate) struct SharedLibrary {
    /// The environment variable that may name its file.
    variable: &'static str,
    /// What the system's loader is otherwise asked for, in order.
    names: fn() -> Vec<String>,
    loaded: OnceLock<Library>,
}

impl SharedLibrary {
    pub const fn new(variable: &'static str, names: fn() -> Vec<String>) -> Self {
        Self { variable, names, loaded: OnceLock::new() }
    }

    /// The error is the loader's message. A later call tries again.
    pub fn load(&self) -> Result<&Library, String> {
        if let Some(library) = self.loaded.get() {
            return Ok(library);
        }
        let names = match std::env::var_os(self.variable).filter(|path| !path.is_empty()) {
            Some(path) => vec![path],
            None => (self.names)().into_iter().map(OsString::from).collect(),
        };
        let mut failures = Vec::new();
        for name in names {
            // SAFETY: loading runs the library's initialisers, as linking to it would.
            match unsafe { Library::new(&name) } {
                Ok(library) => return Ok(self.loaded.get_or_init(|| library)),
                Err(error) => {
                    let message = error.source().unwrap_or(&error).to_string();
                    failures.push((message.starts_with(&*name.to_string_lossy()), message));
                }
            }
        }
        // A message about another file says that ours is there, and what it lacks.
        Err(failures.into_iter().min_by_key(|own| own.0).unwrap_or_default().1)
    }

    /// Call [`Self::load`] first: here a failure ends the process, as the system's loader would.
    pub fn address(&self, function: &str) -> usize {
        let found = self.load().and_then(|library| {
            // SAFETY: the symbol is only taken as an address.
            let symbol = unsafe { library.get::<*const c_void>(function.as_bytes()) };
            symbol.map(|own| *own as usize).map_err(|error| error.to_string())
        });
        found.unwrap_or_else(|cause| panic!("`{function}` cannot be called: {cause}"))
    }
}

/// Defines C functions that pass their arguments, whatever those are, to their namesakes in a library.
macro_rules! forward {
    ($library:ident: $($name:ident)*) => {$(
        // On other processors the library is linked as usual.
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        const _: () = {
            extern "C" fn address() -> usize {
                static ADDRESS: std::sync::OnceLock<usize> = std::sync::OnceLock::new();
                *ADDRESS.get_or_init(|| $library.address(stringify!($name)))
            }

            // SAFETY: it stands for the library's function of this name, and enters that with the
            // registers and the stack that it was called with.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                $crate::util::shared_library::jump!(address)
            }
        };
    )*};
}
pub(crate) use forward;

/// Saves the registers that may hold arguments, calls `$address`, restores them, and jumps to its result.
#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    ($address:ident) => {
        std::arch::naked_asm!(
            ".irp r, rdi, rsi, rdx, rcx, r8, r9", "push \\r", ".endr",
            // Eight vectors, the 32 bytes that a callee may use on Windows, and 8 to align the stack.
            "sub rsp, 168",
            ".irp i, 0, 1, 2, 3, 4, 5, 6, 7", "movups [rsp + 32 + 16 * \\i], xmm\\i", ".endr",
            "call {}",
            ".irp i, 0, 1, 2, 3, 4, 5, 6, 7", "movups xmm\\i, [rsp + 32 + 16 * \\i]", ".endr",
            "add rsp, 168",
            ".irp r, r9, r8, rcx, rdx, rsi, rdi", "pop \\r", ".endr",
            "jmp rax",
            sym $address,
        )
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    ($address:ident) => {
        std::arch::naked_asm!(
            "stp x8, x30, [sp, -208]!",
            ".irp i, 0, 1, 2, 3, 4, 5, 6, 7",
            "str x\\i, [sp, 16 + 8 * \\i]", "str q\\i, [sp, 80 + 16 * \\i]",
            ".endr",
            "bl {}",
            "mov x16, x0",
            ".irp i, 0, 1, 2, 3, 4, 5, 6, 7",
            "ldr x\\i, [sp, 16 + 8 * \\i]", "ldr q\\i, [sp, 80 + 16 * \\i]",
            ".endr",
            "ldp x8, x30, [sp], 208",
            "br x16",
            sym $address,
        )
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) use jump;

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_forwarded_call_keeps_its_arguments() {
        static MATHS: SharedLibrary = SharedLibrary::new("BUNDLEFLOW_TEST_LIBM", || {
            vec!["libabsent.so".into(), "libm.so.6".into()]
        });
        forward!(MATHS: scalbln);
        unsafe extern "C" {
            safe fn scalbln(value: f64, exponent: std::ffi::c_long) -> f64;
        }
        for exponent in [3, 5] {
            assert_eq!(scalbln(1.5, std::hint::black_box(exponent)), 1.5 * (1 << exponent) as f64);
        }
        assert!(MATHS.loaded.get().is_some());
    }

    #[test]
    fn a_missing_library_is_named() {
        let absent = SharedLibrary::new("BUNDLEFLOW_TEST_ABSENT", || vec!["libabsent.so".into()]);
        assert!(absent.load().unwrap_err().starts_with("libabsent.so: cannot open"));
    }
}
