//! Writes a report's files: the HTML page, and its figures as CSV and JSON beside it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tracing::info;

use super::{Results, html, sheet};

pub struct ReportFiles {
    page: PathBuf,
    sheet: PathBuf,
    json: Option<PathBuf>,
}

impl ReportFiles {
    /// Checks the paths before any work is done. None of the files may be one of the `inputs`.
    pub fn new(page: &Path, with_json: bool, inputs: &[&Path]) -> Result<ReportFiles> {
        let extension = page.extension().unwrap_or_default();
        let is_page = extension.eq_ignore_ascii_case("html") || extension.eq_ignore_ascii_case("htm");
        ensure!(is_page, "a report's name ends in .html, and {} does not", page.display());
        let folder = page.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        ensure!(folder.is_dir(), "cannot write {}: there is no folder {}", page.display(), folder.display());
        let json = with_json.then(|| page.with_extension("json"));
        let files = ReportFiles { page: page.to_owned(), sheet: page.with_extension("csv"), json };
        for file in [&files.page, &files.sheet].into_iter().chain(&files.json) {
            let Ok(real) = file.canonicalize() else { continue };
            let is_input = inputs.iter().any(|input| input.canonicalize().is_ok_and(|input| input == real));
            // The user named only the page, so a file beside it is replaced only if an earlier page exists, or if it is
            // empty: the shell may have just created it for standard output.
            let is_ours = page.exists() || real.metadata().is_ok_and(|about| about.len() == 0);
            let may_replace = is_ours && !is_input;
            ensure!(may_replace, "the report would replace {}; give it another name", file.display());
        }
        Ok(files)
    }

    pub fn write_one(&self, results: Results) -> Result<()> {
        self.write(&[(String::new(), results)])
    }

    /// Writes the report of one or two named results.
    pub fn write(&self, all: &[(String, Results)]) -> Result<()> {
        let write = |path: &Path, text: String| {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
        };
        write(&self.page, html::render(&super::document(all)?))?;
        write(&self.sheet, sheet::render(all)?)?;
        if let Some(path) = &self.json {
            write(path, serde_json::to_string_pretty(&all[0].1)? + "\n")?;
        }
        info!("the report is {}, with its figures beside it", self.page.display());
        Ok(())
    }
}
