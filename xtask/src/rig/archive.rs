//! Fetches packages from Debian's archive with an apt state of its own, so that nothing is installed on the host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::{output, run};

/// The archive that the host's apt is set up for.
pub fn of_this_host() -> Result<String> {
    let targets =
        output(Command::new("apt-get").args(["indextargets", "--no-release-info", "--format=$(REPO_URI)"]))?;
    let debian = targets.lines().find(|address| address.ends_with("/debian/"));
    debian.map(str::to_owned).context("this host's apt has no source that ends in /debian; give --mirror")
}

/// One Debian suite. Its package lists are fetched afresh, since old versions leave the archive.
pub struct Suite {
    state: TempDir,
}

impl Suite {
    pub fn open(mirror: &str, name: &str) -> Result<Suite> {
        let suite = Suite { state: TempDir::with_prefix("matip-rig-")? };
        for folder in ["lists/partial", "archives/partial"] {
            fs::create_dir_all(suite.path(folder))?;
        }
        let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let source = format!("deb [arch=amd64 signed-by={keyring} target=Packages] {mirror} {name} main\n");
        fs::write(suite.path("sources.list"), source)?;
        run(suite.apt("apt-get").args(["update", "--error-on=any"]))?;
        Ok(suite)
    }

    /// The names of the packages that the newest version of `package` depends on.
    pub fn dependencies(&self, package: &str) -> Result<Vec<String>> {
        let list = output(self.apt("apt-cache").args(["depends", "--important", package]))?;
        Ok(list.lines().filter_map(|line| line.trim().strip_prefix("Depends: ")).map(str::to_owned).collect())
    }

    /// Unpacks just these packages into `root`.
    pub fn unpack(self, packages: &[String], root: &Path) -> Result<()> {
        run(self.apt("apt-get").arg("download").args(packages).current_dir(self.path("archives")))?;
        self.extract(root)
    }

    /// Unpacks these packages and all that they depend on.
    pub fn unpack_with_dependencies(self, packages: &[&str], root: &Path) -> Result<()> {
        let options = ["install", "--yes", "--download-only", "--no-install-recommends"];
        run(self.apt("apt-get").args(options).args(packages))?;
        self.extract(root)
    }

    fn extract(self, root: &Path) -> Result<()> {
        for entry in fs::read_dir(self.path("archives"))? {
            let file = entry?.path();
            if file.extension().is_some_and(|ending| ending == "deb") {
                run(Command::new("dpkg-deb").arg("--extract").args([&file, root]))?;
            }
        }
        Ok(())
    }

    fn apt(&self, program: &str) -> Command {
        let state = self.state.path().display();
        let mut command = Command::new(program);
        command.arg("-qq").args(
            [
                format!("Dir::Etc::SourceList={state}/sources.list"),
                format!("Dir::State::Lists={state}/lists"),
                format!("Dir::Cache={state}"),
                "Dir::Etc::SourceParts=/dev/null".into(),
                "Dir::State::Status=/dev/null".into(),
                "APT::Sandbox::User=root".into(),
            ]
            .map(|setting| format!("--option={setting}")),
        );
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.state.path().join(name)
    }
}
