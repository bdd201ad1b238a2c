//! Finds or fetches what compiles the XDP program: one fixed Rust, the source of its `core`, and bpf-linker.
//!
//! The versions are fixed because the object is compared byte for byte. Whatever rustup does not keep goes
//! to a cache folder outside the checkout.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::{output, run};

pub const RUST_VERSION: &str = "1.95.0";
pub const LINKER_VERSION: &str = "0.13.0";
/// The linker's feature for the LLVM inside that Rust.
const LINKER_FEATURE: &str = "llvm-22";
/// Where the standard library's source lies, in a toolchain and in a conda environment alike.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Tools {
    sysroot: PathBuf,
    library: PathBuf,
    linker: PathBuf,
}

impl Tools {
    pub fn fetch() -> Result<Self> {
        let cache = cache()?.join(format!("rust-{RUST_VERSION}-bpf-linker-{LINKER_VERSION}"));
        let sysroot = sysroot()?;
        Ok(Self { library: library(&sysroot, &cache)?, linker: linker(&sysroot, &cache)?, sysroot })
    }

    /// A cargo that can build for BPF.
    pub fn cargo(&self) -> Command {
        let mut command = cargo(&self.sysroot);
        // No `core` is shipped for BPF. These let a stable compiler build one, from wherever its source is.
        command.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library);
        command.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &self.linker);
        command
    }
}

/// The toolchain's own cargo, without the flags that were meant for the host's code.
fn cargo(sysroot: &Path) -> Command {
    let mut command = Command::new(sysroot.join("bin/cargo"));
    command.env("RUSTC", sysroot.join("bin/rustc")).env("CARGO_ENCODED_RUSTFLAGS", "");
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PROFILE_")) {
        command.env_remove(name);
    }
    command.env_remove("CARGO_INCREMENTAL");
    command
}

/// The project's folder for what is fetched once.
pub fn cache() -> Result<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let caches =
        chosen.or_else(|| Some(env::home_dir()?.join(".cache"))).context("set HOME or XDG_CACHE_HOME")?;
    Ok(caches.join("matip-switch"))
}

fn sysroot() -> Result<PathBuf> {
    let mut rustc = Command::new("rustc");
    if output(Command::new("rustc").arg("--version"))?.split(' ').nth(1) != Some(RUST_VERSION) {
        run(Command::new("rustup").args([
            "toolchain",
            "install",
            RUST_VERSION,
            "--profile=minimal",
            "--no-self-update",
        ]))
        .with_context(|| {
            format!("the XDP program is built with Rust {RUST_VERSION}; install that, or rustup")
        })?;
        rustc = Command::new("rustup");
        rustc.args(["run", RUST_VERSION, "rustc"]);
    }
    Ok(output(rustc.args(["--print", "sysroot"]))?.into())
}

fn library(sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let environment = cache.join("rust-src");
    let find = || {
        [sysroot, &environment]
            .map(|prefix| prefix.join(LIBRARY))
            .into_iter()
            .find(|path| path.join("core").exists())
    };
    if find().is_none() {
        eprintln!("Fetching the source of Rust's core library");
        let mut rustup = Command::new("rustup");
        rustup
            .args(["component", "add", "rust-src"])
            .env("RUSTUP_TOOLCHAIN", sysroot.file_name().unwrap_or_default());
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
            .arg(&environment);
        micromamba.arg(format!("rust-src={RUST_VERSION}")).env("MAMBA_ROOT_PREFIX", cache.join("mamba"));
        run(&mut rustup).or_else(|first| {
            eprintln!("{first:#}; trying micromamba");
            run(&mut micromamba).context("neither rustup nor micromamba could fetch rust-src")
        })?;
    }
    find().context("rust-src was fetched, but not for this toolchain; run `rustup component add rust-src`")
}

/// Built against rustc's own LLVM, so that the two agree on bitcode and no system LLVM is needed.
fn linker(sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let llvm = cache.join("llvm");
    // The linker loads LLVM through these links whenever it runs, and the toolchain may have moved.
    link_llvm(sysroot, &llvm.join("lib")).with_context(|| format!("cannot set up {}", llvm.display()))?;
    let linker = cache.join("bin/bpf-linker");
    if !linker.exists() {
        eprintln!("Building bpf-linker into {}, once", cache.display());
        run(cargo(sysroot)
            .args(["install", "bpf-linker", "--version", LINKER_VERSION, "--locked", "--debug"])
            .args(["--no-default-features", "--features", LINKER_FEATURE, "--root"])
            .arg(cache)
            .env("LLVM_PREFIX", &llvm))?;
    }
    Ok(linker)
}

fn link_llvm(sysroot: &Path, folder: &Path) -> Result<()> {
    let name = fs::read_dir(sysroot.join("lib"))?
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .find(|name| name.starts_with("libLLVM.so."))
        .context("this Rust has no LLVM of its own; use the one that rustup installs")?;
    let library = sysroot.join("lib").join(&name);
    fs::create_dir_all(folder)?;
    for link in [folder.join(name), folder.join("libLLVM.so")] {
        if fs::read_link(&link).ok().as_ref() != Some(&library) {
            // There is no link to remove the first time, and any other trouble shows in the next step.
            let _ = fs::remove_file(&link);
            std::os::unix::fs::symlink(&library, link)?;
        }
    }
    Ok(())
}
