//! The committed XDP object: builds it, and tells whether it is stale.
//!
//! A fingerprint of its sources is committed with it, so a fresh clone knows that it is current without
//! fetching any tool. File times would not tell: a checkout sets them all to now.

use std::fs;
use std::hash::Hasher;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use siphasher::sip::SipHasher24;

use crate::process::run;
use crate::root;
use crate::tools::{LINKER_VERSION, RUST_VERSION, Tools};

const OBJECT: &str = "switch/crates/net/src/xdp/program.o";
const FINGERPRINT: &str = "ebpf/fingerprint";
const TARGET: &str = "bpfel-unknown-none";
/// Every file in this folder is a source, and so are the others named here.
const SOURCE_FOLDER: &str = "ebpf/src";
const OTHER_SOURCES: [&str; 3] = ["ebpf/Cargo.toml", "ebpf/Cargo.lock", "switch/crates/net/src/xdp/keys.rs"];

pub fn build() -> Result<()> {
    let object = compile()?;
    // Writing the same bytes again would make cargo rebuild the switch.
    if read(OBJECT).ok().as_ref() != Some(&object) {
        fs::write(root().join(OBJECT), &object).with_context(|| format!("cannot write {OBJECT}"))?;
    }
    fs::write(root().join(FINGERPRINT), fingerprint()?)
        .with_context(|| format!("cannot write {FINGERPRINT}"))?;
    eprintln!("{OBJECT} is current ({} bytes)", object.len());
    Ok(())
}

pub fn check() -> Result<()> {
    ensure!(
        !sources_changed()? && compile()? == read(OBJECT)?,
        "{OBJECT} is stale; run `cargo xtask build-ebpf`, and commit it with {FINGERPRINT}"
    );
    eprintln!("{OBJECT} matches its sources");
    Ok(())
}

pub fn sources_changed() -> Result<bool> {
    Ok(!root().join(OBJECT).exists() || read(FINGERPRINT).ok() != Some(fingerprint()?.into_bytes()))
}

fn compile() -> Result<Vec<u8>> {
    run(Tools::fetch()?.cargo().current_dir(root().join("ebpf")).args([
        "build",
        "--locked",
        "--release",
        "-Zbuild-std=core",
        "--target",
        TARGET,
        "--target-dir",
        "target",
    ]))?;
    read(format!("ebpf/target/{TARGET}/release/matip-ebpf"))
}

fn fingerprint() -> Result<String> {
    let mut sources = OTHER_SOURCES.map(PathBuf::from).to_vec();
    for entry in fs::read_dir(root().join(SOURCE_FOLDER))? {
        sources.push(Path::new(SOURCE_FOLDER).join(entry?.file_name()));
    }
    // Leaves out editors' backup files.
    sources.retain(|path| {
        path.extension().is_some_and(|ending| ending == "rs" || ending == "toml" || ending == "lock")
    });
    sources.sort();
    let mut hasher = SipHasher24::new();
    for source in sources {
        hasher.write(&read(source)?);
    }
    Ok(format!("sources {:016x}, rust {RUST_VERSION}, bpf-linker {LINKER_VERSION}\n", hasher.finish()))
}

/// Reads a file of the checkout.
fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    fs::read(root().join(&path)).with_context(|| format!("cannot read {}", path.as_ref().display()))
}
