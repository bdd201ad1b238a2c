//! The keys of the configuration and of a profile, the words that they take, and their defaults.

use std::fmt::{Debug, Display};

use matip_config::{Admin, Config};
use matip_lab::profile::Profile;
use matip_wire::PriorityTable;

use super::{Lines, data_file, expect_still_offered};

/// Lists the keys and words that the real parser accepts at `path`, by giving it nonsense and reading its error.
/// `wrap` makes a file that has the given value at `path`.
fn list(error_of: &dyn Fn(&str) -> String, path: &str, wrap: &dyn Fn(&str) -> String, lines: &mut Lines) {
    let said = |value: &str, after: &str| {
        Some(error_of(&wrap(value)).split_once(after)?.1.lines().next()?.to_owned())
    };
    for (open, close, mark) in [("{", "}", ""), ("[{", "}]", "[]")] {
        let Some(keys) = said(&format!("{open}zzz = 0{close}"), "the keys here are ") else { continue };
        for key in keys.split(", ") {
            let path = format!("{path}{mark}.{key}");
            list(error_of, &path, &|value| wrap(&format!("{open}{key} = {value}{close}")), lines);
            lines.insert(path);
        }
        return;
    }
    if let Some(words) =
        said("'zzz'", "expected ").as_ref().and_then(|said| said.strip_suffix(", not \"zzz\""))
    {
        lines.extend(words.split('"').skip(1).step_by(2).map(|word| format!("{path} takes {word}")));
    }
}

/// Lists the keys that `parse` accepts. Also checks that leaving out a line of `example` that is marked as a default
/// changes nothing.
fn keys<T: Debug, E: Display>(example: &str, parse: impl Fn(&str) -> Result<T, E>) -> Lines {
    let meaning =
        |text: &str| parse(text).map(|parsed| format!("{parsed:?}")).map_err(|error| error.to_string());
    let text = std::fs::read_to_string(data_file(example)).unwrap();
    let whole = meaning(&text).unwrap();
    for line in text.lines().filter(|line| line.ends_with("# default")) {
        let without = meaning(&text.replace(&format!("\n{line}\n"), "\n\n"));
        assert!(without.as_ref() == Ok(&whole), "{example}: `{line}` no longer holds");
    }
    let mut lines = Lines::new();
    let unbraced = |table: &str| table[1..table.len() - 1].to_owned();
    list(&|text| meaning(text).err().unwrap_or_default(), "", &unbraced, &mut lines);
    lines
}

#[test]
fn the_keys_of_the_configuration_stay() {
    let mut lines = keys("offered/configuration.toml", |text| Config::parse(text, "matip.toml"));
    lines.insert(format!(".admin.address defaults to {}", Admin::DEFAULT_ADDRESS));
    for code in ('A'..='Z').map(|letter| format!("Q{letter}")).chain(["SS".into()]) {
        let priority = PriorityTable::default().get(code.parse().ok());
        lines.insert(format!(".priorities.{priority} by default has {code}"));
    }
    expect_still_offered("configuration", lines);
}

#[test]
fn the_keys_of_a_profile_stay() {
    expect_still_offered(
        "profile",
        keys("offered/profile.toml", |text| Profile::parse(text, "profile.toml")),
    );
}
