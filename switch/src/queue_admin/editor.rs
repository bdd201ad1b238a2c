//! Lets the operator correct a message in an editor.

use std::io::{self, IsTerminal, Write};
use std::process::Command;

use anyhow::{Context, Error, Result, anyhow, ensure};
use matip_common::{limits, text};
use rustix::fs::FileType;
use tempfile::NamedTempFile;

/// Whether standard input is a pipe or a file, and not a terminal or `/dev/null`.
pub fn has_input() -> bool {
    rustix::fs::fstat(io::stdin())
        .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) != FileType::CharacterDevice)
}

/// A temporary file with the message being edited. Only its owner can read it, and it is deleted when dropped.
pub struct Draft(NamedTempFile);

impl Draft {
    /// Opens `before` in the operator's editor. Fails if the editor fails, or if nothing was changed.
    pub fn edit(before: &str) -> Result<Draft> {
        let file = tempfile::Builder::new().prefix("matip-").suffix(".txt").tempfile();
        let mut file = file.context("cannot make a file to edit")?;
        file.write_all(before.as_bytes())?;
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let configured = variable("VISUAL").or_else(|| variable("EDITOR"));
        let can_edit = configured.is_some() || io::stdin().is_terminal();
        ensure!(can_edit, "there is no terminal for an editor; give the corrected message with --file");
        let editor = configured.unwrap_or_else(|| "vi".into());
        // A shell runs the editor, because by convention the variable may include arguments.
        let status =
            Command::new("sh").args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).status()?;
        ensure!(status.success(), "the editor `{editor}` ended with {status}; the message stays as it is");
        let draft = Draft(file);
        let unchanged = draft.text().is_ok_and(|after| after.trim_end() == before.trim_end());
        ensure!(!unchanged, "nothing was changed; the message stays as it is");
        Ok(draft)
    }

    pub fn text(&self) -> Result<String> {
        text::read(self.0.path(), limits::HTTP_BODY_BYTES as u64).context("cannot read the edited message")
    }

    /// Keeps the file, so that the operator's work is not lost, and adds its path to the `error`.
    pub fn keep(self, error: Error) -> Error {
        match self.0.keep() {
            Ok((_, path)) => anyhow!("{error:#}; your edit is in {}, for --file", path.display()),
            Err(_) => error,
        }
    }
}
