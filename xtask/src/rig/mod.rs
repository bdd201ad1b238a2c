//! Runs the tests of `tests/rig`, which boot Debian's kernels under QEMU, once it has fetched and built what they boot.

mod archive;
mod images;

use std::fs::{self, File};
use std::hash::{Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use siphasher::sip::SipHasher24;

use self::images::{MODULES, PACKAGES, Programs, USER_SPACE};
use crate::process::{output, run};
use crate::{dist, root, test_command, tools};

/// Each kernel, under the name of its module of tests, and the suite that has it.
const KERNELS: [(&str, &str); 4] = [
    ("linux_5_10", "bullseye"),
    ("linux_6_1", "bookworm"),
    ("linux_6_12", "trixie"),
    ("newest", "trixie-backports"),
];

const QUICK_TESTS: [&str; 6] = [
    "linux_6_1::demo",
    "linux_6_1::virtio_queues",
    "linux_6_1::igb_jumbo",
    "newest::igb_zero_copy",
    "newest::virtio_zero_copy",
    "newest::vlan_on_lacp_jumbo",
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the part that CI does
    #[arg(long, conflicts_with = "tests")]
    quick: bool,
    /// Run only these tests, such as newest::vlan, or all of one kernel, such as linux_6_1
    tests: Vec<String>,
    /// A ready `matip` for the guests, in the place of the one that the tests build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Debian's archive [default: the one that this host's apt uses]
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
}

pub fn run_tests(options: Options) -> Result<()> {
    let mirror = options.mirror.map_or_else(archive::of_this_host, Ok)?;
    let programs =
        Programs(cached("programs", (USER_SPACE, PACKAGES), |root| Programs::unpack(&mirror, root))?);
    let stage = tempfile::TempDir::with_prefix("matip-rig-")?;
    let stage = stage.path();
    fs::write(stage.join("qemu"), programs.qemu())?;

    let matip = stage.join("matip");
    let built = options.binary.map_or_else(build, Ok)?;
    run(Command::new("strip").arg("-o").args([&matip, &built]))?;
    let mut files =
        ["init", "agent", "agent.service"].map(|name| root().join("tests/rig/guest").join(name)).to_vec();
    if !options.quick {
        let image = cached("systemd", USER_SPACE, |folder| programs.systemd(&mirror, folder))?;
        std::os::unix::fs::symlink(image.join("root.img"), stage.join("root.img"))?;
        files.push(dist::package(&matip, stage)?);
    }
    let user_space = stage.join("user-space.cpio");
    programs.user_space(&matip, &files, &user_space)?;

    let is_booted =
        |name: &str| !options.quick || QUICK_TESTS.iter().any(|test| test.starts_with(&format!("{name}::")));
    for (name, suite) in KERNELS.into_iter().filter(|(name, _)| is_booted(name)) {
        let kernel = cached(name, (suite, MODULES), |folder| programs.kernel(&mirror, suite, folder))?;
        std::os::unix::fs::symlink(kernel.join("vmlinuz"), stage.join(format!("{name}.vmlinuz")))?;
        let mut initramfs = File::create(stage.join(format!("{name}.initramfs")))?;
        for part in [&user_space, &kernel.join("modules.cpio")] {
            io::copy(&mut File::open(part)?, &mut initramfs)?;
        }
    }

    let (names, flags) = match options.quick {
        true => (QUICK_TESTS.map(str::to_owned).to_vec(), &["--exact"][..]),
        false => (options.tests, &[][..]),
    };
    let listed = output(test_command().args(["--quiet", "--test=rig", "--", "--list"]))?;
    for name in &names {
        let wanted = if options.quick { format!("{name}:") } else { name.clone() };
        ensure!(listed.contains(&wanted), "the rig has no test {name}");
    }
    run(test_command().args(["--test=rig", "--"]).args(flags).args(names).env("MATIP_RIG", stage))
}

/// The `matip` that the tests are built with.
fn build() -> Result<PathBuf> {
    let arguments = ["--test=rig", "--no-run", "--message-format=json-render-diagnostics"];
    dist::executable(&output(test_command().args(arguments))?, "matip-under-test")
}

/// A folder in the cache, which `make` fills unless it has done so for the same `recipe`.
fn cached(name: &str, recipe: impl Hash, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = SipHasher24::new();
    recipe.hash(&mut hasher);
    let cache = tools::cache()?.join("rig");
    let folder = cache.join(format!("{name}-{:08x}", hasher.finish() as u32));
    if !folder.exists() {
        eprintln!("Fetching {name} into {}, once", folder.display());
        fs::create_dir_all(&cache)?;
        let draft = tempfile::TempDir::with_prefix_in("draft-", &cache)?;
        make(draft.path()).with_context(|| format!("cannot fetch {name}"))?;
        fs::rename(draft.keep(), &folder)?;
    }
    Ok(folder)
}
