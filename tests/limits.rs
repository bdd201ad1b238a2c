//! docs/limits.md has a row for every limit, with its value and the words of its comment.

use std::time::Duration;
use std::{env, fs};

use matip_wire::{envelope, matip};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/limits.md");
const HEADING: &str = "| Name | Value | Meaning |\n|---|---|---|\n";

/// Of whole numbers, `*` and `<<`.
fn number(expression: &str) -> Option<u64> {
    let expression = expression.trim_matches([' ', '(', ')']);
    if let Some((left, right)) = expression.split_once("<<") {
        return Some(number(left)? << number(right)?);
    }
    expression.split('*').map(|factor| factor.trim().replace('_', "").parse::<u64>().ok()).product()
}

fn grouped(number: u64) -> String {
    if number < 1000 {
        number.to_string()
    } else {
        format!("{},{:03}", grouped(number / 1000), number % 1000)
    }
}

fn value(name: &str, expression: &str) -> Option<String> {
    if let Some((least, most)) = expression.split_once("..=") {
        return Some(format!("{} to {}", value(name, least)?, value(name, most)?));
    }
    if let Some(call) = expression.strip_prefix("Duration::from_") {
        let (unit, count) = call.split_once('(')?;
        let time = humantime::parse_duration(&format!("1{unit}")).unwrap_or(Duration::ZERO);
        let time = time * u32::try_from(number(count)?).ok()?;
        return (!time.is_zero()).then(|| humantime::format_duration(time).to_string());
    }
    let number = number(expression)?;
    if !name.contains("BYTES") && !name.contains("MEMORY") {
        return Some(grouped(number));
    }
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB"), (0, "bytes")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| number.trailing_zeros() >= *shift)?;
    Some(format!("{} {unit}", grouped(number >> shift)))
}

fn row(name: &str, expression: &str, meaning: &str) -> String {
    let value =
        value(name, expression).unwrap_or_else(|| panic!("{name}: write it with numbers, `*` and `<<`"));
    assert!(!meaning.is_empty(), "{name} needs a comment");
    format!("| `{name}` | {value} | {meaning} |\n")
}

fn rows() -> Vec<String> {
    let mut rows = vec![
        row(
            "MAX_PAYLOAD",
            &matip::MAX_PAYLOAD.to_string(),
            "Bytes in one packet: a message, and any BATAP trailer.",
        ),
        row("MAX_ADDRESSES", &envelope::MAX_ADDRESSES.to_string(), "Addresses in one block of a message."),
    ];
    let (mut comment, mut item) = (Vec::new(), String::new());
    for line in include_str!("../switch/crates/common/src/limits.rs").lines() {
        if let Some(words) = line.strip_prefix("/// ") {
            comment.push(words);
        } else if line.starts_with("pub const ") || !item.is_empty() {
            item += line;
        }
        if let Some(whole) = item.strip_suffix(';') {
            let (name, rest) = whole["pub const ".len()..].split_once(':').unwrap();
            rows.push(row(name, rest.split_once('=').unwrap().1.trim(), &comment.join(" ")));
            (comment, item) = Default::default();
        }
    }
    rows
}

#[test]
fn the_table_has_every_limit_and_no_other() {
    let (page, rows) = (fs::read_to_string(PAGE).unwrap(), rows());
    let (introduction, table) = page.split_once(HEADING).expect("the table's heading");
    if env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, [introduction, HEADING, &rows.concat()].concat()).unwrap();
    }
    let missing: String = rows.iter().filter(|row| !table.contains(*row)).cloned().collect();
    let stale: String =
        table.split_inclusive('\n').filter(|line| !rows.iter().any(|row| row == line)).collect();
    assert!(
        missing.is_empty() && stale.is_empty(),
        "docs/limits.md is out of date; `UPDATE_DOCS=1 cargo xtask test --test limits` mends it.\n\
         Add:\n{missing}Remove:\n{stale}"
    );
}
