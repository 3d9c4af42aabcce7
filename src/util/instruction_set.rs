//! Run-time selection of the instruction set.

/// The widest that the processor has. With `BUNDLEFLOW_NO_AVX512` set it is at most AVX2, which
/// shows how fast a processor without AVX-512 would be.
#[cfg(target_arch = "x86_64")]
pub(crate) static LEVEL: std::sync::LazyLock<fearless_simd::Level> =
    std::sync::LazyLock::new(|| {
        let widest = fearless_simd::Level::new();
        let avx2 = widest.as_avx2().filter(|_| std::env::var_os("BUNDLEFLOW_NO_AVX512").is_some());
        avx2.map_or(widest, fearless_simd::Simd::level)
    });

/// Compiles an expression for AVX-512, AVX2 and SSE2, and runs the best that the processor has.
///
/// The identifier is bound to that instruction set's [`Simd`](fearless_simd::Simd) token.
#[cfg(target_arch = "x86_64")]
macro_rules! on_simd {
    ($simd:ident => $work:expr) => {{
        // Unlike `fearless_simd::dispatch!`, this defines the functions in the caller, so that a
        // profile names it, and leaves out SSE4.2. The features are those of that crate's levels.
        #[target_feature(enable = "adx,aes,avx512bitalg,avx512bw,avx512cd,avx512dq,avx512f")]
        #[target_feature(enable = "avx512ifma,avx512vbmi,avx512vbmi2,avx512vl,avx512vnni")]
        #[target_feature(enable = "avx512vpopcntdq,bmi1,bmi2,cmpxchg16b,fma,gfni,lzcnt,movbe")]
        #[target_feature(enable = "pclmulqdq,popcnt,rdrand,rdseed,sha,vaes,vpclmulqdq")]
        #[target_feature(enable = "xsave,xsavec,xsaveopt,xsaves")]
        fn avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[target_feature(enable = "avx2,bmi1,bmi2,cmpxchg16b,f16c,fma,lzcnt,movbe,popcnt,xsave")]
        fn avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        fn sse2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        let level = *$crate::util::instruction_set::LEVEL;
        if let Some($simd) = level.as_avx512() {
            let work = $crate::util::instruction_set::once(
                #[inline(always)]
                || $work,
            );
            // SAFETY: the token proves that the processor has the features.
            unsafe { avx512(work) }
        } else if let Some($simd) = level.as_avx2() {
            let work = $crate::util::instruction_set::once(
                #[inline(always)]
                || $work,
            );
            // SAFETY: the token proves that the processor has the features.
            unsafe { avx2(work) }
        } else {
            let $simd = level.as_sse2().expect("every x86-64 processor has SSE2");
            sse2(
                #[inline(always)]
                || $work,
            )
        }
    }};
}

/// Makes a closure `FnOnce` only. An `Fn` would be called through a shim, which is not inlined.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn once<R, F: FnOnce() -> R>(work: F) -> F {
    work
}

#[cfg(not(target_arch = "x86_64"))]
macro_rules! on_simd {
    ($simd:ident => $work:expr) => {
        fearless_simd::dispatch!(fearless_simd::Level::new(), $simd => $work)
    };
}
pub(crate) use on_simd;
