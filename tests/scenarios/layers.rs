//! Imports point one way, as docs/architecture.md says.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may import only from the rows before its own.
const LAYERS: &[&[&str]] = &[
    &["limits", "lock", "prefetch", "mailbox", "sheet", "text", "time", "units", "wire"],
    &["net", "tls"],
    &["config"],
    &["engine"],
    &["journal"],
    &["runtime"],
    &["cluster", "doctor", "lab"],
    &["admin"],
    &["cli"],
    &["lib", "main"],
];

#[test]
fn imports_point_one_way() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut seen, mut wrong) = (0, Vec::new());
    for file in sources(&root) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = name.split(['/', '.']).next().unwrap();
        for import in imports(&fs::read_to_string(&file).unwrap()).iter().filter(|it| *it != module) {
            seen += 1;
            // Only the runtime joins the network to the rest.
            if layer(import) >= layer(module) || (import == "net" && layer(module) < layer("runtime")) {
                wrong.push(format!("{name} imports {import}"));
            }
        }
    }
    assert!(seen > 100, "only {seen} imports were found");
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn imports_are_found_in_lists_and_paths() {
    let source = "use crate::{cli::{a, b},\n lab};\n// crate::admin\nfn f() { crate::net::g() }";
    assert_eq!(imports(source), ["cli", "lab", "net"]);
}

fn layer(module: &str) -> usize {
    LAYERS.iter().position(|row| row.contains(&module)).unwrap_or_else(|| panic!("`{module}` has no layer"))
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|file| file.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The modules that follow `crate::`, outside comments and the unit tests that end a file.
fn imports(source: &str) -> Vec<String> {
    let lines = source.lines().take_while(|line| *line != "mod tests {");
    let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join(" ");
    let first_word = |path: &str| {
        path.trim_start().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect::<String>()
    };
    let mut modules = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(list) = path.strip_prefix('{') else {
            modules.push(first_word(path));
            continue;
        };
        let mut depth = 0;
        let items = list.split(';').next().unwrap().split(|character| {
            depth += i32::from(character == '{') - i32::from(character == '}');
            character == ',' && depth == 0
        });
        modules.extend(items.map(first_word).filter(|module| !module.is_empty()));
    }
    modules
}
