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
        let default =
            || DEFAULT_PATHS.map(Path::new).into_iter().find(|path| !matches!(path.try_exists(), Ok(false)));
        self.config.as_deref().or_else(default)
    }

    pub fn path(&self) -> Result<&Path> {
        self.find().with_context(|| {
            format!(
                "there is neither ./{} nor {}; name a configuration with --config",
                DEFAULT_PATHS[0], DEFAULT_PATHS[1]
            )
        })
    }
}
