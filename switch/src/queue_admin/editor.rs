//! Lets the operator correct a message in an editor.

use std::io::{self, IsTerminal, Write};
use std::process::Command;

use anyhow::{Context, Error, Result, anyhow, ensure};
use matip_common::text;
use rustix::fs::FileType;
use tempfile::NamedTempFile;

pub const NOT_UTF8: &str = "it is neither ASCII nor Unicode; save it as UTF-8";

/// Whether standard input is a pipe or a file, and not a terminal or `/dev/null`.
pub fn has_input() -> bool {
    rustix::fs::fstat(io::stdin())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) != FileType::CharacterDevice)
}

/// A file that only its owner can read, and that goes when it is dropped.
pub struct Draft(NamedTempFile);

impl Draft {
    /// Fails if the editor does, or nothing was changed.
    pub fn edit(before: &str) -> Result<Draft> {
        let mut file = tempfile::Builder::new()
            .prefix("matip-")
            .suffix(".txt")
            .tempfile()
            .context("cannot make a file to edit")?;
        file.write_all(before.as_bytes())?;
        let chosen = ["VISUAL", "EDITOR"]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()));
        ensure!(
            chosen.is_some() || io::stdin().is_terminal(),
            "there is no terminal for an editor; give the corrected message with --file"
        );
        let editor = chosen.unwrap_or_else(|| "vi".into());
        // By custom the variable may hold arguments too.
        let status =
            Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status()?;
        ensure!(status.success(), "the editor `{editor}` ended with {status}; the message stays as it is");
        let draft = Draft(file);
        let unchanged = draft.text().is_ok_and(|after| after.trim_end() == before.trim_end());
        ensure!(!unchanged, "nothing was changed; the message stays as it is");
        Ok(draft)
    }

    pub fn text(&self) -> Result<String> {
        String::from_utf8(text::to_plain(std::fs::read(self.0.path())?)?).map_err(|_| anyhow!(NOT_UTF8))
    }

    /// Saves the operator's work, and adds where it is to the `error`.
    pub fn keep(self, error: Error) -> Error {
        match self.0.keep() {
            Ok((_, path)) => anyhow!("{error:#}; your edit is in {}, for --file", path.display()),
            Err(_) => error,
        }
    }
}
