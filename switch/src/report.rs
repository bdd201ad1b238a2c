//! `matip report`: an HTML report of results that `--json` has saved.

use std::path::{Path, PathBuf};

use anyhow::Result;
use matip_lab::report::{ReportFiles, Results};

#[derive(clap::Args)]
pub struct Args {
    /// What `matip bench --json` or `matip plan --json` printed, or the JSON beside a report
    #[arg(value_name = "FILE")]
    first: PathBuf,
    /// A second result of the same kind, to compare with the first
    #[arg(value_name = "OTHER")]
    second: Option<PathBuf>,
    /// The report, which gets a .csv beside it [default: FILE.html, or FILE-OTHER.html]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run(Args { first, second, out }: Args) -> Result<()> {
    let paths: Vec<_> = [&first].into_iter().chain(&second).map(PathBuf::as_path).collect();
    let stem = |path: &&Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let mut names: Vec<_> = paths.iter().map(stem).collect();
    let out = out.unwrap_or_else(|| first.with_file_name(names.join("-") + ".html"));
    if names.get(1) == Some(&names[0]) {
        names = vec!["A".to_owned(), "B".to_owned()];
    }
    let results = paths.iter().map(|path| Results::read(path)).collect::<Result<Vec<_>>>()?;
    ReportFiles::new(&out, false, &paths)?.write(&names.into_iter().zip(results).collect::<Vec<_>>())
}
