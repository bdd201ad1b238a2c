//! Makes a Debian package and a tarball. Both hold the same tree: one for /usr, the other for /usr/local.

mod debian;
mod licences;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use self::tree::Tree;
use crate::process::{output, run};
use crate::{cargo, object, root};

const PACKAGE: &str = "matip-switch";

#[derive(clap::Args)]
pub struct Options {
    /// A ready `matip` for this machine, in the place of a release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where to put them [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// What the package and the tarball are made of.
struct Release {
    binary: PathBuf,
    version: String,
    /// The time of every file, in seconds since 1970, so that the same sources give the same bytes.
    time: String,
    licences: String,
}

pub fn make(options: Options) -> Result<()> {
    let release = Release::of(&options.binary.map_or_else(build, Ok)?)?;
    let out = options.out.unwrap_or_else(|| root().join("target/dist"));
    for form in [tarball, debian::package] {
        println!("{}", release.pack(form, &out)?.display());
    }
    Ok(())
}

/// Makes only the Debian package, in `out`.
pub fn package(binary: &Path, out: &Path) -> Result<PathBuf> {
    Release::of(binary)?.pack(debian::package, out)
}

impl Release {
    fn of(binary: &Path) -> Result<Release> {
        let binary = std::path::absolute(binary)?;
        let greeting = output(Command::new(&binary).arg("--version"))?;
        let version = greeting.strip_prefix("matip ").context("--binary names another program than matip")?;
        let time = std::env::var("SOURCE_DATE_EPOCH").ok().or_else(|| last_commit("%ct"));
        let time = time.map_or_else(|| output(Command::new("date").arg("+%s")), Ok)?;
        Ok(Release { binary, version: version.to_owned(), time, licences: licences::gather()? })
    }

    fn pack(&self, form: fn(&Release, &Tree, &Path) -> Result<PathBuf>, out: &Path) -> Result<PathBuf> {
        let out = std::path::absolute(out)?;
        let stage = Tree::new(out.join(format!(".stage-{}", std::process::id())))?;
        let made = form(self, &stage, &out);
        fs::remove_dir_all(stage.path(""))?;
        made
    }
}

fn build() -> Result<PathBuf> {
    ensure!(!object::sources_changed()?, "the XDP program is stale; run `cargo xtask build-ebpf`");
    let arguments =
        ["--release", "--locked", "--package", PACKAGE, "--message-format=json-render-diagnostics"];
    executable(&output(cargo("build").args(arguments))?, "matip")
}

/// Where cargo's JSON `messages` say that it has put the program `name`.
pub fn executable(messages: &str, name: &str) -> Result<PathBuf> {
    let path =
        |line| Some(serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str()?.into());
    let mut built = messages.lines().filter_map(path);
    built.find(|path: &PathBuf| path.ends_with(name)).with_context(|| format!("cargo has not built {name}"))
}

fn tarball(release: &Release, stage: &Tree, out: &Path) -> Result<PathBuf> {
    let name = format!("{PACKAGE}-{}-{}-linux", release.version, std::env::consts::ARCH);
    let tree = Tree::new(stage.path(&name))?;
    tree.install(release, "/usr/local", "share/zsh/site-functions")?;
    for licence in ["LICENSE-MIT", "LICENSE-APACHE"] {
        tree.copy(licence, &format!("{}/{licence}", tree::DOCS))?;
    }
    let path = out.join(format!("{name}.tar.gz"));
    run(Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .args(["--mode=u+rw,go=rX", &format!("--mtime=@{}", release.time), "--file"])
        .arg(&path)
        .arg(name)
        .current_dir(stage.path("")))?;
    Ok(path)
}

/// A field of the last commit, or `None` outside a git checkout.
fn last_commit(format: &str) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["log", "-1", &format!("--format={format}")]).current_dir(root());
    root().join(".git").exists().then(|| output(&mut git).ok())?
}
