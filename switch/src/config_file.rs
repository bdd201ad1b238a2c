//! The `--config` option, and the default places of the configuration.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The default paths: the file that `matip init` writes, and the one that the Debian package installs.
pub const DEFAULT_PATHS: [&str; 2] = ["matip.toml", "/etc/matip/matip.toml"];

// A doc comment would show in the help.
#[derive(clap::Args)]
pub struct ConfigFile {
    /// The configuration [default: ./matip.toml if it exists, else /etc/matip/matip.toml]
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    /// The file given by `--config`, or else the first default path that exists.
    pub fn find(&self) -> Option<&Path> {
        // A path that cannot be checked counts as existing, so that the later error gives the cause.
        let exists = |path: &&Path| path.try_exists().unwrap_or(true);
        self.config.as_deref().or_else(|| DEFAULT_PATHS.map(Path::new).into_iter().find(exists))
    }

    pub fn path(&self) -> Result<&Path> {
        let [local, system] = DEFAULT_PATHS;
        let missing =
            || format!("there is neither ./{local} nor {system}; name a configuration with --config");
        self.find().with_context(missing)
    }
}
