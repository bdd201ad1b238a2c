//! The files of an installation, laid out in a folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::Release;
use crate::process::{output, run};
use crate::root;

pub const DOCS: &str = "share/doc/matip-switch";

pub struct Tree(PathBuf);

impl Tree {
    pub fn new(folder: PathBuf) -> Result<Tree> {
        fs::create_dir_all(&folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Tree(folder))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Fills the tree with what belongs under `prefix`. zsh looks in another folder under each prefix.
    pub fn install(&self, release: &Release, prefix: &str, zsh_folder: &str) -> Result<()> {
        let program = self.room_for("bin/matip")?;
        run(Command::new("strip")
            .args(["--remove-section=.comment", "-o"])
            .args([&program, &release.binary]))?;
        let unit = source("packaging/matip.service")?.replace("/usr/bin/", &format!("{prefix}/bin/"));
        self.write("lib/systemd/system/matip.service", &unit)?;

        for (shell, file) in [
            ("bash", "share/bash-completion/completions/matip"),
            ("fish", "share/fish/vendor_completions.d/matip.fish"),
            ("zsh", &format!("{zsh_folder}/_matip")),
        ] {
            self.write(file, &(output(Command::new(&program).args(["completions", shell]))? + "\n"))?;
        }
        let pages = self.path("share/man/man1");
        run(Command::new(&program).args(["manual", "--out"]).arg(&pages))?;
        compress(&pages)?;

        self.copy("packaging/monitoring", "share/matip-switch")?;
        for name in ["README.md", "CHANGELOG.md", "docs", "examples"] {
            self.copy(name, &format!("{DOCS}/{name}"))?;
        }
        compress(&self.write(&format!("{DOCS}/third-party-licences.txt"), &release.licences)?)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.room_for(name)?;
        fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// Copies a file or a folder of the checkout.
    pub fn copy(&self, from: &str, name: &str) -> Result<()> {
        let path = root().join(from);
        if !path.is_dir() {
            return fs::copy(path, self.room_for(name)?)
                .map(drop)
                .with_context(|| format!("cannot copy {from}"));
        }
        for entry in fs::read_dir(path)? {
            let (entry, is_example) = (entry?, from.starts_with("examples"));
            let file = entry.file_name().to_string_lossy().into_owned();
            // An example that has been run leaves its journal and its token beside it.
            if !(is_example && file.starts_with("data")) {
                self.copy(&format!("{from}/{file}"), &format!("{name}/{file}"))?;
            }
        }
        Ok(())
    }

    fn room_for(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        Tree::new(path.parent().expect("it lies inside the tree").to_owned())?;
        Ok(path)
    }
}

/// Reads a file of the checkout.
pub fn source(name: &str) -> Result<String> {
    fs::read_to_string(root().join(name)).with_context(|| format!("cannot read {name}"))
}

/// Compresses a file, or each file in a folder.
pub fn compress(path: &Path) -> Result<()> {
    run(Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(path))
}
