//! Guards the compatibility that docs/install.md promises. These tests fail when something offered goes away, and pass
//! when something is added.

mod cluster_protocol;
mod commands;
mod data;
mod http;
mod json;
mod keys;
mod library;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

type Lines = BTreeSet<String>;

fn data_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/scenarios/compatibility").join(name)
}

/// Fails unless every line of `offered/LIST.txt` is still offered. With `ADD_OFFERED` set, the list first gains the
/// lines that it lacks. No line is ever removed.
#[track_caller]
fn expect_still_offered(list: &str, offered: Lines) {
    let path = data_file(&format!("offered/{list}.txt"));
    let mut promised: Lines = fs::read_to_string(&path).unwrap().lines().map(String::from).collect();
    if std::env::var_os("ADD_OFFERED").is_some() {
        promised.extend(offered.iter().cloned());
        fs::write(&path, promised.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }
    let gone = Vec::from_iter(promised.difference(&offered));
    assert!(gone.is_empty(), "offered/{list}.txt promises what is no longer offered: {gone:#?}");
    assert!(!promised.is_empty(), "offered/{list}.txt promises nothing");
}
