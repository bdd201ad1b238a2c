//! The licences of the libraries in the program, most of which ask that their notice goes with every copy.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::cargo;
use crate::process::output;

/// Gathers each licence text once, under the names of all the libraries that have it.
pub fn gather() -> Result<String> {
    let arguments = ["--locked", "--format-version=1", "--filter-platform=host-tuple"];
    let metadata: Value = serde_json::from_str(&output(cargo("metadata").args(arguments))?)?;
    let mut users = BTreeMap::<String, Vec<String>>::new();
    let packages = metadata["packages"].as_array().context("cargo lists no packages")?;
    for package in packages.iter().filter(|package| !package["source"].is_null()) {
        let field = |name| package[name].as_str().unwrap_or("unknown");
        let mut texts = notices(&Path::new(field("manifest_path")).with_file_name(""))?;
        if texts.is_empty() {
            texts.push(format!("It comes with no text. Its sources are at {}.\n", field("repository")));
        }
        for text in texts {
            users.entry(text).or_default().push(format!(
                "{} {} ({})",
                field("name"),
                field("version"),
                field("license")
            ));
        }
    }
    let rule = "=".repeat(80);
    let sections =
        users.iter().map(|(text, names)| format!("\n{rule}\n{}\n{rule}\n\n{text}", names.join("\n")));
    Ok(format!("The libraries that matip is built and tested with.\n{}", sections.collect::<String>()))
}

fn notices(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
            && entry.path().is_file()
        {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
        }
    }
    Ok(texts)
}
