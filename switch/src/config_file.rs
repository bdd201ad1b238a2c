//! Which configuration a command is for.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// What `matip init` writes, and what the Debian package installs.
pub const USUAL: [&str; 2] = ["matip.toml", "/etc/matip/matip.toml"];

// A doc comment would show in the help.
#[derive(clap::Args)]
pub struct ConfigFile {
    /// The configuration [default: ./matip.toml if it exists, else /etc/matip/matip.toml]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    /// None if none is named, and there is none in the usual places.
    pub fn find(&self) -> Option<&Path> {
        // One that cannot be looked at is taken, so that the error says why.
        let usual = || USUAL.map(Path::new).into_iter().find(|path| !matches!(path.try_exists(), Ok(false)));
        self.config.as_deref().or_else(usual)
    }

    pub fn path(&self) -> Result<&Path> {
        self.find().with_context(|| {
            format!("there is neither ./{} nor {}; name a configuration with --config", USUAL[0], USUAL[1])
        })
    }
}
