//! Small file systems in a mount namespace of the test's own. The kernel removes them, and their loop devices,
//! however the test ends.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::harness::Site;
use crate::privileged;

/// Proves that this thread, and whatever it starts, has a private mount namespace.
pub struct Mounts(());

/// A mounted file system.
pub struct Volume(PathBuf);

impl Mounts {
    /// Returns `None`, and skips the test, without the privileges for a namespace.
    #[expect(unsafe_code, reason = "no safe call makes a namespace")]
    pub fn private() -> Option<Mounts> {
        // SAFETY: only the mounts are unshared; the table of descriptors stays common.
        if let Err(error) = unsafe { unshare_unsafe(UnshareFlags::NEWNS) } {
            return privileged::skip(&format!("cannot make a mount namespace: {error}"));
        }
        run(Command::new("mount").args(["--make-rprivate", "/"]));
        Some(Mounts(()))
    }

    pub fn with_loop_devices() -> Option<Mounts> {
        match File::open("/dev/loop-control") {
            Ok(_) => Mounts::private(),
            Err(error) => privileged::skip(&format!("no loop devices: {error}")),
        }
    }

    pub fn tmpfs(&self, at: &Path, mebibytes: u64) -> Volume {
        self.mount("tmpfs", Path::new("none"), at, &format!("size={mebibytes}m"))
    }

    /// Makes a sparse `image` and mounts it.
    pub fn new_ext4(&self, image: &Path, mebibytes: u64, at: &Path, options: &str) -> Volume {
        File::create(image).unwrap().set_len(mebibytes << 20).unwrap();
        run(Command::new("mkfs.ext4")
            .args(["-q", "-b", "4096", "-m", "0", "-E", "lazy_journal_init"])
            .arg(image));
        self.ext4(image, at, options)
    }

    pub fn ext4(&self, image: &Path, at: &Path, options: &str) -> Volume {
        self.mount("ext4", image, at, &format!("loop,{options}"))
    }

    fn mount(&self, kind: &str, source: &Path, at: &Path, options: &str) -> Volume {
        fs::create_dir_all(at).unwrap();
        run(Command::new("mount").args(["-t", kind, "-o", options]).args([source, at]));
        Volume(at.to_owned())
    }
}

impl Volume {
    /// Puts the site's data directory on a tmpfs. Returns `None` without the privileges for that.
    pub fn tmpfs(site: &Site, mebibytes: u64) -> Option<Volume> {
        Some(Mounts::private()?.tmpfs(&site.data_dir(), mebibytes))
    }

    /// Puts the site's data directory on an ext4 of 12 MiB, in the file `image` of its folder.
    pub fn small_ext4(site: &Site) -> Option<Volume> {
        let image = site.folder().join("image");
        Some(Mounts::with_loop_devices()?.new_ext4(&image, 12, &site.data_dir(), "defaults"))
    }

    /// Takes all the free space with somebody else's file, and returns its path.
    pub fn fill(&self) -> PathBuf {
        let path = self.0.join("ballast");
        let mut file = File::options().create(true).append(true).open(&path).unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[1; 4096])).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
        path
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // If this fails, the volume is unmounted when the namespace ends.
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
