//! `matip completions` and `matip manual`, which are generated from the commands' definitions.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, print};

/// The sections that end every manual page.
const LAST_SECTIONS: &str = r#".SH "EXIT STATUS"
0 when done, 1 when failed, and 2 for wrong usage.
.SH "SEE ALSO"
The package has the whole manual, with the configuration and a runbook, in \fI/usr/share/doc/matip\-switch/docs\fR.
"#;

#[derive(clap::Args)]
pub struct Pages {
    /// The folder to write the pages to, such as /usr/local/share/man/man1
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "matip", &mut script);
    print(String::from_utf8(script)?.trim_end())
}

pub fn pages(Pages { out }: Pages) -> Result<()> {
    fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let mut command = Cli::command().disable_help_subcommand(true);
    // Building gives each subcommand its full name, such as `matip-queue-list`.
    command.build();
    write_pages(&command, &out)
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    let page = Man::new(command.clone()).source(concat!("matip-switch ", env!("CARGO_PKG_VERSION")));
    let (path, mut text) = (folder.join(page.get_filename()), Vec::new());
    page.render(&mut text)?;
    text.extend(LAST_SECTIONS.bytes());
    fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| write_pages(command, folder))
}
