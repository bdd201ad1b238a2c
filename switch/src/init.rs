//! `matip init`: writes a configuration to start from.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use matip_common::text::shell_word;

use super::config_file::DEFAULT_PATHS;
use super::print;

const TEMPLATE: &str = include_str!("init.toml");

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which must not exist yet
    #[arg(long, short, value_name = "FILE", default_value = DEFAULT_PATHS[0])]
    config: PathBuf,
    /// Where the journal is to live; a relative path starts at the configuration
    #[arg(long, value_name = "DIR", default_value = "data", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    data_dir: String,
}

pub fn run(Args { config: path, data_dir }: Args) -> Result<()> {
    let shown = shell_word(&path);
    let setting = |folder: &str| format!("{:<28}", format!("data_dir = {}", toml::Value::from(folder)));
    let text = TEMPLATE.replace(&setting("data"), &setting(&data_dir));
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    }
    match File::create_new(&path).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{shown} exists, and is left as it is; name another file with --config")
        }
        written => written.with_context(|| format!("cannot write {shown}"))?,
    }
    print(format_args!("Wrote {shown}. Edit it, or run it as it is with `matip serve --config {shown}`."))
}
