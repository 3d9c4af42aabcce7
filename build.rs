//! Compiles each `kernels/*.cu` to a fatbin for the `cuda` feature, and notes the commit.

use std::path::{Path, PathBuf};
use std::process::{Command, exit};
use std::{env, fs};

/// Turing, Ampere, Jetson Orin, Ada and Hopper. The first also goes in as PTX, for newer cards.
const DEFAULT_ARCHS: &str = "75,80,86,87,89,90";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=BUNDLEFLOW_COMMIT={}", commit().unwrap_or("unknown".into()));
    // The SDK is reached by jumps, which are written for these processors alone.
    println!("cargo::rustc-check-cfg=cfg(has_realsense)");
    if env::var_os("CARGO_FEATURE_REALSENSE").is_some()
        && matches!(env::var("CARGO_CFG_TARGET_ARCH").as_deref(), Ok("x86_64" | "aarch64"))
    {
        println!("cargo::rustc-cfg=has_realsense");
    }
    if env::var_os("CARGO_FEATURE_CUDA").is_some()
        && let Err(message) = compile_kernels()
    {
        eprintln!("{message}");
        exit(1);
    }
}

/// The environment may name it, for a build outside the repository.
fn commit() -> Option<String> {
    variable("BUNDLEFLOW_COMMIT").or_else(|| {
        let log = Some(Path::new(".git/logs/HEAD")).filter(|log| log.is_file())?;
        println!("cargo::rerun-if-changed={}", log.display());
        let output = Command::new("git").args(["rev-parse", "--short", "HEAD"]).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
    })
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn find_nvcc() -> PathBuf {
    let roots =
        [variable("CUDA_LIBRARY_PATH"), variable("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let mut in_roots =
        roots.iter().flatten().flat_map(env::split_paths).map(|root| root.join("bin/nvcc"));
    let named = variable("NVCC").map(PathBuf::from);
    named.or_else(|| in_roots.find(|nvcc| nvcc.is_file())).unwrap_or("nvcc".into())
}

fn compile_kernels() -> Result<(), String> {
    println!("cargo::rerun-if-changed=kernels");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo sets OUT_DIR")?);
    let nvcc = find_nvcc();
    let archs = variable("BUNDLEFLOW_CUDA_ARCHS").unwrap_or(DEFAULT_ARCHS.into());
    println!("cargo::rustc-env=BUNDLEFLOW_BUILT_FOR={archs}");
    // Without fused multiply-add a kernel rounds exactly as its CPU twin does.
    let mut flags =
        ["-fatbin", "-O3", "-std=c++17", "-fmad=false", "-lineinfo"].map(String::from).to_vec();
    flags.push(format!("-ccbin={}", variable("CXX").unwrap_or("g++".into())));
    for (index, arch) in archs.split(',').map(str::trim).enumerate() {
        flags.push(format!("-gencode=arch=compute_{arch},code=sm_{arch}"));
        if index == 0 {
            flags.push(format!("-gencode=arch=compute_{arch},code=compute_{arch}"));
        }
    }

    let mut files: Vec<PathBuf> = fs::read_dir("kernels")
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
        .map_err(|error| format!("cannot list kernels/: {error}"))?;
    files.sort();
    let of_kind =
        |kind: &'static str| files.iter().filter(move |f| f.extension().is_some_and(|e| e == kind));
    let mut shared_inputs = format!("{}\n{flags:?}\n", nvcc.display());
    for header in of_kind("cuh") {
        shared_inputs += &read(header)?;
    }
    for source in of_kind("cu") {
        let fatbin = out.join(source.file_name().unwrap_or_default()).with_extension("fatbin");
        // nvcc is slow, so a kernel whose inputs are those of the last build is left alone.
        let (record, inputs) =
            (fatbin.with_extension("inputs"), shared_inputs.clone() + &read(source)?);
        if fatbin.is_file() && read(&record).is_ok_and(|last| last == inputs) {
            continue;
        }
        let output = Command::new(&nvcc).args(&flags).arg(source).arg("-o").arg(&fatbin).output();
        let output = output.map_err(|error| {
            format!(
                "cannot run {}: {error}\nThe `cuda` feature needs the CUDA toolkit: \
                 set CUDA_LIBRARY_PATH to its folder, as the README shows.",
                nvcc.display()
            )
        })?;
        let log = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            return Err(format!("nvcc failed on {}:\n{log}", source.display()));
        }
        log.lines().for_each(|line| println!("cargo::warning={line}"));
        fs::write(record, inputs).map_err(|error| error.to_string())?;
    }
    Ok(())
}

fn read(path: &Path) -> Result<String, String> {
    fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}
