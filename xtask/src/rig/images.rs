//! What the guests boot: Debian's kernels with the drivers under test, a small user space, and a root with systemd.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::archive::Suite;
use crate::process::{output, run};

/// Where QEMU and the guests' programs come from.
pub const USER_SPACE: &str = "trixie";
pub const PACKAGES: [&str; 6] =
    ["qemu-system-x86", "busybox", "iproute2", "ethtool", "libgcc-s1", "debootstrap"];
const GUEST_PROGRAMS: [&str; 3] = ["usr/bin/busybox", "usr/bin/ip", "usr/sbin/ethtool"];
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
const LOADER: &str = "ld-linux-x86-64.so.2";

/// The kernel modules that guests load. A module that a kernel has built in, or lacks, is left out.
pub const MODULES: [&str; 13] = [
    "virtio_pci",
    "virtio_net",
    "igb",
    "e1000e",
    "vmxnet3",
    "veth",
    "8021q",
    "bonding",
    "bridge",
    "macvlan",
    "virtio_blk",
    "ext4",
    "crc32c_generic",
];

/// [`PACKAGES`], unpacked with their own C library.
pub struct Programs(pub PathBuf);

impl Programs {
    pub fn unpack(mirror: &str, root: &Path) -> Result<()> {
        Suite::open(mirror, USER_SPACE)?.unpack_with_dependencies(&PACKAGES, root)
    }

    /// The start of a shell command that runs the program which follows it with these libraries.
    fn loader(&self) -> String {
        let libraries = self.0.join(LIBRARIES);
        format!("'{0}/{LOADER}' --library-path '{0}'", libraries.display())
    }

    fn busybox(&self, arguments: &str) -> String {
        format!("{} '{}/usr/bin/busybox' {arguments}", self.loader(), self.0.display())
    }

    /// A shell script that runs QEMU.
    pub fn qemu(&self) -> String {
        let (loader, root) = (self.loader(), self.0.display());
        format!(
            "export QEMU_MODULE_DIR='{root}/{LIBRARIES}/qemu'\n\
             exec {loader} '{root}/usr/bin/qemu-system-x86_64' -L '{root}/usr/share/qemu' -L '{root}/usr/share/seabios' \"$@\"\n"
        )
    }

    /// Makes `vmlinuz` and `modules.cpio` in `folder`, from the present kernel of a suite.
    pub fn kernel(&self, mirror: &str, suite: &str, folder: &Path) -> Result<()> {
        let (suite, unpacked, tree) =
            (Suite::open(mirror, suite)?, folder.join("unpacked"), folder.join("tree"));
        let mut packages = suite.dependencies("linux-image-amd64")?;
        packages.retain(|name| name.starts_with("linux-image-"));
        let image = packages.first().context("linux-image-amd64 names no kernel")?;
        let release = image.trim_start_matches("linux-image-").to_owned();
        // Newer kernels come in parts.
        packages.extend(suite.dependencies(image)?.into_iter().filter(|name| name.ends_with(&release)));
        suite.unpack(&packages, &unpacked)?;

        let files = output(Command::new("find").arg(&unpacked).args(["-type", "f"]))?;
        let find = |names: &[String]| {
            files.lines().find(|path| names.iter().any(|name| path.replace('-', "_").ends_with(name)))
        };
        let kernel = find(&[format!("/vmlinuz_{}", release.replace('-', "_")), "/vmlinuz".into()]);
        fs::copy(kernel.context("the packages hold no vmlinuz")?, folder.join("vmlinuz"))?;

        let modules = tree.join("lib/modules").join(&release);
        fs::create_dir_all(&modules)?;
        let (mut wanted, mut seen) = (MODULES.map(str::to_owned).to_vec(), BTreeSet::new());
        while let Some(name) = wanted.pop() {
            let Some(file) = find(&[format!("/{name}.ko"), format!("/{name}.ko.xz")]) else { continue };
            if seen.insert(file) {
                // An emulated CPU would be slow to unpack it.
                let (plain, verb) =
                    (modules.join(format!("{name}.ko")), if file.ends_with(".xz") { "xzcat" } else { "cat" });
                shell(&self.busybox(&format!("{verb} '{file}' > '{}'", plain.display())), folder)?;
                wanted.extend(dependencies(&fs::read(plain)?));
            }
        }
        shell(&self.busybox(&format!("depmod -b . '{release}'")), &tree)?;
        self.pack(&tree, &folder.join("modules.cpio"))?;
        Ok(fs::remove_dir_all(unpacked)?)
    }

    /// Makes an initramfs of the guests' programs, the `matip` given, and `files` in its root.
    pub fn user_space(&self, matip: &Path, files: &[PathBuf], archive: &Path) -> Result<()> {
        let tree = archive.with_extension("tree");
        for folder in ["bin", "lib64", LIBRARIES] {
            fs::create_dir_all(tree.join(folder))?;
        }
        fs::copy(self.0.join(LIBRARIES).join(LOADER), tree.join("lib64").join(LOADER))?;
        for program in
            GUEST_PROGRAMS.map(|path| self.0.join(path)).iter().map(PathBuf::as_path).chain([matip])
        {
            copy_into(program, &tree.join("bin"))?;
            let needed = shell(&format!("{} --list '{}'", self.loader(), program.display()), &tree)?;
            for library in needed.lines().filter_map(|line| line.split_once(" => ")?.1.rsplit_once(" (")) {
                copy_into(Path::new(library.0), &tree.join(LIBRARIES))?;
            }
        }
        files.iter().try_for_each(|file| copy_into(file, &tree))?;
        self.pack(&tree, archive)
    }

    /// Makes `root.img` in `folder`: a minimal Debian with systemd.
    pub fn systemd(&self, mirror: &str, folder: &Path) -> Result<()> {
        let root = folder.join("root");
        // It mounts file systems under the new root.
        run(Command::new("unshare")
            .arg("--mount")
            .arg(self.0.join("usr/sbin/debootstrap"))
            .args(["--variant=minbase", "--arch=amd64", "--include=systemd,iproute2,wget", USER_SPACE])
            .arg(&root)
            .arg(mirror)
            .env("DEBOOTSTRAP_DIR", self.0.join("usr/share/debootstrap")))?;
        shell("mkfs.ext4 -q -d root root.img 2G", folder)?;
        Ok(fs::remove_dir_all(root)?)
    }

    /// Turns `tree` into an archive. The kernel takes several of them end to end.
    fn pack(&self, tree: &Path, archive: &Path) -> Result<()> {
        let cpio = self.busybox("cpio -o -H newc -R 0:0");
        shell(&format!("find . | {cpio} > '{}'", archive.display()), tree)?;
        Ok(fs::remove_dir_all(tree)?)
    }
}

/// The modules that a module names in its `.modinfo` section.
fn dependencies(module: &[u8]) -> Vec<String> {
    let list = module.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    String::from_utf8_lossy(list.unwrap_or_default()).split(',').map(|name| name.replace('-', "_")).collect()
}

fn copy_into(file: &Path, folder: &Path) -> Result<()> {
    let copied = fs::copy(file, folder.join(file.file_name().unwrap_or_default()));
    copied.map(drop).with_context(|| format!("cannot copy {}", file.display()))
}

fn shell(line: &str, folder: &Path) -> Result<String> {
    output(Command::new("sh").args(["-c", line]).current_dir(folder))
}
