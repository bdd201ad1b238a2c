//! Commands and their flags, with each one's short form, default and choices.

use clap::{Command, CommandFactory};
use matip_switch::Cli;

use super::{Lines, expect_still_offered};

fn list(command: &Command, path: &str, lines: &mut Lines) {
    lines.insert(path.into());
    let mut place = 0;
    for argument in command.get_arguments() {
        let value = if argument.get_action().takes_values() { " VALUE" } else { "" };
        let name = argument.get_long().map(|long| format!("{path} --{long}{value}")).unwrap_or_else(|| {
            place += 1;
            format!("{path} ARGUMENT{place}")
        });
        lines.extend(argument.get_short().map(|short| format!("{name} is also -{short}")));
        if !value.is_empty() {
            let (defaults, choices) = (argument.get_default_values(), argument.get_possible_values());
            lines.extend(defaults.iter().map(|default| format!("{name} defaults to {}", default.display())));
            lines.extend(choices.iter().map(|choice| format!("{name} takes {}", choice.get_name())));
        }
        lines.insert(name);
    }
    for inner in command.get_subcommands() {
        list(inner, &format!("{path} {}", inner.get_name()), lines);
    }
}

#[test]
fn commands_and_flags_stay() {
    let mut lines = Lines::new();
    list(&Cli::command(), "matip", &mut lines);
    expect_still_offered("commands", lines);
}
